// Names the unused part of a cache from which a NaN reached the answer.
#pragma once

#include "harness/checks/check.hpp"
#include "harness/launch/trial.hpp"

namespace kvgate::harness {

// Runs the check that gave this finding again, with each such part made finite in turn. If that
// makes it pass, the finding says which part leaked, and what the kernel could declare.
void name_leak(Finding& finding, const Check& check, const Trial& trial);

}  // namespace kvgate::harness
