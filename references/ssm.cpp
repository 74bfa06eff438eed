#include "references/ssm.hpp"

#include "references/matrix_state.hpp"

namespace kvgate::ref {
namespace {

std::vector<Inexact> without_error(const std::vector<double>& values) {
  std::vector<Inexact> numbers;
  numbers.reserve(values.size());
  for (const double value : values) numbers.push_back({value});
  return numbers;
}

}  // namespace

Trajectory ssm(const Ssm& head, std::span<const double> state, const StateArithmetic& arithmetic) {
  std::vector<MatrixToken> tokens;
  tokens.reserve(head.tokens.size());
  for (const auto& token : head.tokens) {
    const Inexact step = softplus(Inexact{token.dt} + Inexact{head.dt_bias});
    tokens.push_back({.decay = std::vector(token.b.size(), exponential(step * Inexact{head.a})),
                      .key = without_error(token.b),
                      .query = without_error(token.c),
                      .strength = step,
                      .values = token.x});
  }
  Trajectory path = advance_matrix(state, tokens, false, arithmetic);
  for (std::size_t t = 0; t < tokens.size(); ++t) {
    const auto& [x, b, c, z, dt] = head.tokens[t];
    auto& [values, bounds] = path.outs[t];
    for (std::size_t p = 0; p < x.size(); ++p) {
      // The skip term may be where the sum starts.
      Inexact skip = Inexact{head.d} * Inexact{x[p]};
      skip.error += summing_error(std::ssize(c)) * skip.most();
      Inexact out = Inexact{values[p], bounds[p]} + skip;
      if (!z.empty()) out = out * silu({z[p]});
      values[p] = out.value;
      bounds[p] = stored(out, arithmetic.output).error;
    }
  }
  return path;
}

}  // namespace kvgate::ref
