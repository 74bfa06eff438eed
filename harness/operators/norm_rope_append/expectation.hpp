// The judgement of norm_rope_append: q within its bound, and K and V as an append would store them.
#pragma once

#include <memory>

#include "harness/cases/operator.hpp"

namespace kvgate::harness {

// Throws BadInput if a position or a slot breaks the contract.
std::unique_ptr<Expectation> expect_norm_rope(const Problem& problem,
                                              const Declaration& declaration);

}  // namespace kvgate::harness
