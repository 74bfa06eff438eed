// The options that change attention's scores: window, chunk, soft cap, sinks, ALiBi and tree masks.
#pragma once

#include "harness/operators/attention/queries.hpp"
#include "references/attention.hpp"

namespace kvgate::harness {

ref::Horizon horizon_of(const Case& c);
ref::Horizon horizon_of(const Problem& problem);

// Adds those that the case's operator has and the case uses.
void lay_out_score_options(Problem& problem, const Case& c, const Queries& queries);
// Writes the slopes and the tree masks.
void fill_masks(const Problem& problem, const Case& c, const Queries& queries);

}  // namespace kvgate::harness
