// Finds a small case that fails as a given one does.
#pragma once

#include <functional>

#include "harness/cases/case.hpp"
#include "harness/core/finding.hpp"

namespace kvgate::harness {

// Asked only of valid cases, and once of each.
using StillFails = std::function<bool(const Case&)>;

// Puts options back to their defaults and lowers numbers, until no single step still fails. The
// result is the last case for which `still_fails` held, or `c`.
Case shrink(const Case& c, const StillFails& still_fails);

// Whether a finding on a smaller case is that of the first.
bool is_same_failure(const Finding& first, const Finding& later);

}  // namespace kvgate::harness
