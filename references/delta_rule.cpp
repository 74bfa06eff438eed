#include "references/delta_rule.hpp"

#include <cmath>
#include <numeric>

#include "references/matrix_state.hpp"

namespace kvgate::ref {
namespace {

// The root halves the error of the sum. The rest is for the root, the division and the scale.
std::vector<Inexact> normalised(const std::vector<double>& x, double scale) {
  const double factor = scale / std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 1e-6));
  const double relative = summing_error(std::ssize(x)) / 2 + 12 * fp32_roundoff;
  std::vector<Inexact> unit;
  unit.reserve(x.size());
  for (const double value : x)
    unit.push_back({value * factor, relative * std::abs(value * factor) + fp32_least});
  return unit;
}

std::vector<Inexact> decays_of(const DeltaRule& head, const DeltaRule::Token& token) {
  const Inexact rate = exponential({head.a_log});
  std::vector<Inexact> decays;
  for (std::size_t j = 0; j < token.a.size(); ++j) {
    const Inexact x = Inexact{token.a[j]} + Inexact{head.dt_bias[j]};
    const auto& least = head.lower_bound;
    decays.push_back(exponential(least
                                     ? Inexact{*least, -*least * fp32_roundoff} * sigmoid(rate * x)
                                     : -(rate * softplus(x))));
  }
  decays.resize(token.k.size(), Inexact(decays.front()));
  return decays;
}

}  // namespace

Trajectory delta_rule(const DeltaRule& head, std::span<const double> state,
                      const StateArithmetic& arithmetic) {
  std::vector<MatrixToken> tokens;
  tokens.reserve(head.tokens.size());
  for (const auto& token : head.tokens) {
    tokens.push_back({.decay = decays_of(head, token),
                      .key = normalised(token.k, 1),
                      .query = normalised(token.q, head.scale),
                      .strength = Inexact{head.beta_scale} * sigmoid({token.b}),
                      .values = token.v});
  }
  Trajectory path = advance_matrix(state, tokens, true, arithmetic);
  for (auto& [values, bounds] : path.outs) {
    for (std::size_t i = 0; i < values.size(); ++i)
      bounds[i] = stored({values[i], bounds[i]}, arithmetic.output).error;
  }
  return path;
}

}  // namespace kvgate::ref
