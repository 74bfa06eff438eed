// The reference's answer to a paged_mqa_logits problem, and the judgement of a kernel's.
#pragma once

#include <memory>

#include "harness/cases/operator.hpp"

namespace kvgate::harness {

// Above `max_flops` it takes a sample of the keys of every row, both ends included.
std::unique_ptr<Expectation> expect_logits(const Problem& problem, const Declaration& declaration,
                                           double max_flops);

}  // namespace kvgate::harness
