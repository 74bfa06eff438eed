// The gated delta rule, for one value head of one request.
#pragma once

#include <optional>
#include <span>

#include "references/recurrence.hpp"

namespace kvgate::ref {

struct DeltaRule {
  struct Token {
    std::vector<double> q, k, v;
    std::vector<double> a;  // One value, or one for each key channel.
    double b;
  };

  std::vector<Token> tokens;
  double a_log;
  std::vector<double> dt_bias;  // As many as `a`.
  std::optional<double> lower_bound;
  double beta_scale;
  double scale;
};

// The state is V x K.
Trajectory delta_rule(const DeltaRule& head, std::span<const double> state,
                      const StateArithmetic& arithmetic);

}  // namespace kvgate::ref
