// The judge of a described operator.
#pragma once

#include "harness/operators/described/contents.hpp"
#include "harness/operators/described/reference.hpp"

namespace kvgate::harness {

// Runs the reference. Throws BadInput if it fails, or contradicts the description.
std::unique_ptr<Expectation> expect_described(const Definition& definition,
                                              const Reference& reference, const Problem& problem);

// Compares one tensor that the kernel wrote with what is expected of it.
Judgement judge_tensor(const Definition& definition, const TensorDefinition& spec,
                       const Array& expected, const Contents& before, const Contents& after);

}  // namespace kvgate::harness
