// The judgement of a top-k answer: exact, with order and ties free.
#pragma once

#include <memory>

#include "harness/cases/operator.hpp"

namespace kvgate::harness {

// Throws BadInput if a length or a used table entry breaks the contract.
std::unique_ptr<Expectation> expect_topk(const Problem& problem);

}  // namespace kvgate::harness
