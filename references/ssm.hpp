// Mamba-2's selective state update, for one head of one request.
#pragma once

#include <span>

#include "references/recurrence.hpp"

namespace kvgate::ref {

struct Ssm {
  struct Token {
    std::vector<double> x, b, c;
    std::vector<double> z;  // Empty without an output gate.
    double dt;
  };

  std::vector<Token> tokens;
  double a;  // Not positive.
  double d;
  double dt_bias;
};

// The state is P x N.
Trajectory ssm(const Ssm& head, std::span<const double> state, const StateArithmetic& arithmetic);

}  // namespace kvgate::ref
