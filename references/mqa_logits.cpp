#include "references/mqa_logits.hpp"

#include <cmath>

#include "references/products.hpp"

namespace kvgate::ref {
namespace {

struct Logit {
  double value = 0;
  double error = 0;
};

// Before the key's scale. Per head, `dots` is q.k and `masses` is sum |q k|.
Logit sum_heads(std::span<const double> weights, std::span<const double> dots,
                std::span<const double> masses, double dot_error) {
  const double sum_error = 0x1p-24 * static_cast<double>(weights.size() + 2);
  Logit logit;
  for (std::size_t h = 0; h < weights.size(); ++h) {
    const double d = dot_error * masses[h];
    const double relu = (dots[h] + std::abs(dots[h])) / 2;
    logit.value += weights[h] * relu;
    logit.error +=
        std::abs(weights[h]) * (d * static_cast<double>(dots[h] > -d) + sum_error * relu);
  }
  return logit;
}

}  // namespace

LogitsRun mqa_logits(const MqaLogits& query, Index first, Index count,
                     const Arithmetic& arithmetic) {
  const Index heads = std::ssize(query.weights);
  const Index dim = std::ssize(query.q) / heads;
  const Matrix q = Eigen::Map<const Matrix>(query.q.data(), dim, heads);
  const Matrix abs_q = q.cwiseAbs();
  Matrix k(dim, count);
  std::vector<double> scales(count);
  for (Index j = 0; j < count; ++j) scales[j] = query.load_key(first + j, column(k, j));

  Matrix dots(heads, count);
  Matrix masses = Matrix::Zero(heads, count);
  set_dots(dots, q, k);
  k = k.cwiseAbs();
  if (!query.exact) set_dots(masses, abs_q, k);

  // A logit is an FP32 number before any cast.
  const double u_out = arithmetic.output == Format::fp32 ? 0 : unit_roundoff(arithmetic.output);
  const double underflow = query.exact ? 0 : underflow_error(arithmetic.output);
  LogitsRun run{std::vector<double>(count), std::vector<double>(count)};
  for (Index j = 0; j < count; ++j) {
    const Logit logit =
        sum_heads(query.weights, column(dots, j), column(masses, j), arithmetic.dot_error(dim));
    const double before_cast = query.exact ? 0 : std::abs(scales[j]) * logit.error;
    run.logits[j] = scales[j] * logit.value;
    run.bound[j] = u_out * std::abs(run.logits[j]) + underflow + (1 + u_out) * before_cast;
  }
  return run;
}

}  // namespace kvgate::ref
