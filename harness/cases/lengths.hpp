// The `batch` and `len` axes: how many requests a case has, and how long each is.
#pragma once

#include <vector>

#include "harness/cases/axis.hpp"
#include "harness/cases/case.hpp"

namespace kvgate::harness {

constexpr Index max_length = Index{1} << 24;

Axis batch_axis();
Axis len_axis();

// One length per request. They do not depend on the seed. `len` is one of
//   4096          every request that long
//   17:0:300      these in turn, over and over
//   ragged-4096   spread evenly from a sixteenth of that mean to nearly twice it
//   upto-4096     drawn evenly from 0 to that, the first request having all of it
//   azure-4096    quantiles of a real trace in datasets/lengths.json, cut off at that
std::vector<Index> request_lengths(const Case& c);

}  // namespace kvgate::harness
