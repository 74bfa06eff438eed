#include "harness/operators/attention/evidence.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvgate::harness {
namespace {

constexpr Index least_threaded_keys = 4096;

double norm(std::span<const double> a) { return std::sqrt(dot(a, a)); }

}  // namespace

double dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double distance(std::span<const double> a, std::span<const double> b, double factor) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += (a[i] - factor * b[i]) * (a[i] - factor * b[i]);
  return std::sqrt(sum);
}

ref::AttentionRow Evidence::ask(ref::Attention attention) const {
  attention.census = false;
  ref::AttentionRow other;
#pragma omp parallel if (attention.keys >= least_threaded_keys)
#pragma omp single
  other = std::move(ref::attend(attention, arithmetic).front());
  return other;
}

bool Evidence::matches(const ref::AttentionRow& other, double factor) const {
  // The factor may have been fitted to rounded values.
  const double u_out = ref::unit_roundoff(arithmetic.output);
  for (std::size_t d = 0; d < got.size(); ++d) {
    const double bound = std::abs(factor) * other.bound[d] + u_out * std::abs(got[d]);
    if (bound_share(got[d], factor * other.out[d], bound) > 1) return false;
  }
  return 4 * distance(got, other.out, factor) <= std::min(distance(got, answer.out), norm(got));
}

}  // namespace kvgate::harness
