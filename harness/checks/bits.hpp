// Comparisons bit for bit, for kernels that declare them.
#pragma once

#include "harness/checks/variant.hpp"

namespace kvgate::harness {

using Digests = std::vector<std::uint64_t>;

// The first request whose digests differ; `a` is of the case `c`, and `b` begins with the same
// request.
std::optional<Index> first_different_request(const Case& c, const Digests& a, const Digests& b);

// Runs the trial's case once more. Throws Failure if it is wrong now, or if its bits have changed
// although the kernel declares that they do not.
void require_repeatable(Trial& trial);

}  // namespace kvgate::harness
