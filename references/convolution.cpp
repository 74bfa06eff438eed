#include "references/convolution.hpp"

#include <Eigen/Core>

#include "references/inexact.hpp"

namespace kvgate::ref {

Trajectory convolution(const Convolution& layer, std::span<const double> history,
                       const StateArithmetic& arithmetic) {
  using Table = Eigen::Map<const Eigen::ArrayXXd>;
  const Index channels = std::ssize(layer.tokens.front());
  const Index tokens = std::ssize(layer.tokens);
  const Index width = std::ssize(layer.weights) / channels;
  std::vector<double> inputs(history.begin(), history.end());
  for (const auto& token : layer.tokens) inputs.insert(inputs.end(), token.begin(), token.end());
  const Table z(inputs.data(), channels, width - 1 + tokens);
  const Eigen::ArrayXXd weights = Table(layer.weights.data(), width, channels).transpose();

  const bool rounds = arithmetic.rounded_products;
  const double product_error = rounds ? unit_roundoff(arithmetic.output) : 0;
  const double underflow =
      static_cast<double>(width) * (fp32_least + (rounds ? underflow_error(arithmetic.output) : 0));
  Trajectory path;
  for (Index t = 0; t < tokens; ++t) {
    const Eigen::ArrayXXd products = weights * z.middleCols(t, width);
    const Eigen::ArrayXd sums = products.rowwise().sum();
    const Eigen::ArrayXd masses = products.abs().rowwise().sum();
    Expected& out = path.outs.emplace_back(channels);
    for (Index c = 0; c < channels; ++c) {
      const double bias = layer.bias.empty() ? 0 : layer.bias[c];
      const Inexact sum{bias + sums[c], summing_error(width) * (std::abs(bias) + masses[c]) +
                                            product_error * masses[c] + underflow};
      const Inexact value = stored(layer.silu ? silu(sum) : sum, arithmetic.output);
      out.values[c] = value.value;
      out.bounds[c] = value.error;
    }
  }

  // After drafts, the next step may go on from any of the tokens.
  const Index dropped = arithmetic.drafts ? 1 : tokens;
  Expected& state = path.states.emplace_back((z.cols() - dropped) * channels);
  std::copy(inputs.begin() + dropped * channels, inputs.end(), state.values.begin());
  return path;
}

}  // namespace kvgate::ref
