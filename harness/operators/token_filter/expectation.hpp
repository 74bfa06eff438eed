// Judges which tokens a filter keeps, and then their values, given that choice.
#pragma once

#include "harness/cases/operator.hpp"

namespace kvgate::harness {

// Throws BadInput for a score or a parameter that is out of range.
std::unique_ptr<Expectation> expect_filtered(const Problem& problem,
                                             const Declaration& declaration);

}  // namespace kvgate::harness
