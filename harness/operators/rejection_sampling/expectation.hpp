// Judges a chain of accepted drafts, and the token that is drawn after them.
#pragma once

#include "harness/cases/operator.hpp"

namespace kvgate::harness {

// Throws BadInput for a draft token or a uniform that is out of range.
std::unique_ptr<Expectation> expect_sampled(const Problem& problem);

}  // namespace kvgate::harness
