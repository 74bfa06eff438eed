// The options that change attention's scores: window, soft cap, sinks, ALiBi and tree masks.
#pragma once

#include "harness/operators/attention/queries.hpp"

namespace kvgate::harness {

// 0 if the case has none.
Index window_of(const Case& c);

// Adds those that the case's operator has and the case uses.
void lay_out_score_options(Problem& problem, const Case& c, const Queries& queries);
// Writes the slopes and the tree masks.
void fill_masks(const Problem& problem, const Case& c, const Queries& queries);

}  // namespace kvgate::harness
