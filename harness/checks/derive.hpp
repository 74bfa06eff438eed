// Cases that a check derives from the one it was given, within what the kernel supports.
#pragma once

#include <vector>

#include "harness/core/text.hpp"
#include "harness/launch/kernel.hpp"

namespace kvgate::harness {

// False for dumped tensors, whose shapes and data cannot be varied.
inline bool is_generated(const Case& c) { return c.has("batch"); }

// Applies each change in turn, leaving out those that the operator or the kernel does not take, and
// those that would make it compile again. Within a change, an axis that the operator lacks is
// ignored.
Case adapted(Kernel& kernel, Case c, const std::vector<Pairs>& changes);

// One length per request; all 1 for an operator that has no lengths.
std::vector<Index> lengths_of(const Case& c);
Index longest_of(const Case& c);
// The first few of them, which stand for a batch of any size.
std::vector<Index> leading_lengths(const Case& c);
// "17:0:300"
std::string length_list(const std::vector<Index>& lengths);

// With one request of each length. If the operator has one length for all, it gets the longest.
Case with_requests(Kernel& kernel, const Case& c, const std::vector<Index>& lengths);

// With shapes that allow for its longest request in every row, as a graph needs.
Case with_fixed_shapes(Kernel& kernel, const Case& c);
// Another step of such a case: the same shapes, other data and, if the shapes allow, these lengths
// over and over.
Case other_step(Kernel& kernel, const Case& c, const std::vector<Index>& lengths);
// Lengths for such a step, each of which differs from the case's own.
std::vector<Index> other_lengths(const Case& c);

// Whether checking `derived` costs little, or not much more than checking `given`.
bool is_affordable(const Case& derived, const Case& given);

// The axis values of `derived` that `given` does not have, as in an id.
std::string differences(const Case& derived, const Case& given);

}  // namespace kvgate::harness
