// The `batch` and `len` axes: how many requests a case has, and how long each is.
#pragma once

#include <vector>

#include "harness/cases/axis.hpp"
#include "harness/cases/case.hpp"

namespace kvgate::harness {

constexpr Index max_length = Index{1} << 24;

Axis batch_axis();
Axis len_axis();

// The single numbers that an axis takes, lengths too. Nothing if it does not count anything.
std::optional<Axis::Integers> range_of(const Axis& axis);

// One length per request. They do not depend on the seed, and are all 1 if the operator has no
// lengths. The axis is one of
//   4096          every request that long
//   17:0:300      these in turn, over and over
//   ragged-4096   spread evenly from a sixteenth of that mean to nearly twice it
//   upto-4096     drawn evenly from 0 to that, the first request having all of it
//   azure-4096    quantiles of a real trace in datasets/lengths.json, cut off at that
std::vector<Index> request_lengths(const Case& c);

Index request_count(const Case& c);
Index longest_of(const Case& c);

// The value of a length axis that gives these: "17:0:300", or one number if they are equal.
std::string len_of(const std::vector<Index>& lengths);
// The change that gives a case one request of each length.
Pairs requests_of(const Case& c, const std::vector<Index>& lengths);

}  // namespace kvgate::harness
