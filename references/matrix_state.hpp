// The recurrence behind the delta rule and Mamba-2. For each token, each row s of the state:
//
//   s *= decay        s += strength * (value - s.key) * key        out = s.query
//
// Mamba-2 has no term s.key.
#pragma once

#include <span>

#include "references/inexact.hpp"
#include "references/recurrence.hpp"

namespace kvgate::ref {

struct MatrixToken {
  // One for each column. The exact decays are at most 1.
  std::vector<Inexact> decay, key, query;
  Inexact strength;
  std::vector<double> values;  // One for each row.
};

// `corrects` is the term s.key, which needs strength * |key|^2 <= 2. The bounds of the outputs are
// those in FP32, before they are stored.
Trajectory advance_matrix(std::span<const double> state, std::span<const MatrixToken> tokens,
                          bool corrects, const StateArithmetic& arithmetic);

}  // namespace kvgate::ref
