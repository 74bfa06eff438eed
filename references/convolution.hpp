// The causal convolution update, for one request.
#pragma once

#include <span>

#include "references/recurrence.hpp"

namespace kvgate::ref {

struct Convolution {
  std::vector<std::vector<double>> tokens;  // Each has a value for every channel.
  std::vector<double> weights;              // Channel after channel, the oldest input's first.
  std::vector<double> bias;                 // Empty if there is none.
  bool silu;
};

// `history` is the width - 1 inputs before the tokens, oldest first. The one new state is exact.
Trajectory convolution(const Convolution& layer, std::span<const double> history,
                       const StateArithmetic& arithmetic);

}  // namespace kvgate::ref
