// Cases that a check derives from the one it was given, within what the kernel supports.
#pragma once

#include <vector>

#include "harness/cases/lengths.hpp"
#include "harness/core/text.hpp"
#include "harness/launch/kernel.hpp"

namespace kvgate::harness {

// Applies each change in turn, leaving out those that the operator or the kernel does not take, and
// those that would make it compile again. Within a change, an axis that the operator lacks is
// ignored.
Case adapted(Kernel& kernel, Case c, const std::vector<Pairs>& changes);

// The first few requests' lengths, which stand for a batch of any size.
std::vector<Index> leading_lengths(const Case& c);
// With the axis at its default, and also one option if only that makes it valid.
Case with_default(Kernel& kernel, const Case& c, const std::string& axis);

// The schedule axis that says into how many parts to split the work; null if there is none.
const Axis* parts_axis(const Case& c);
// The change that forces this many.
Pairs forced_parts(const Case& c, Index parts);

// Whether shapes are sized for a length of the case's own choosing.
bool has_capacity(const Case& c);
// The change that sizes them for this length.
Pairs capacity_of(const Case& c, Index length);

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
