// The judgement of an append: the new tokens are stored exactly, and nothing else has changed.
#pragma once

#include <memory>

#include "harness/cases/operator.hpp"

namespace kvgate::harness {

// Throws BadInput if a slot is outside the pool or listed twice.
std::unique_ptr<Expectation> expect_append(const Problem& problem);

}  // namespace kvgate::harness
