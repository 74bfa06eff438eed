// An attention operator with a user's steps before and after it, for a kernel that fuses them.
#pragma once

#include "harness/operators/described/reference.hpp"

namespace kvgate::harness {

std::unique_ptr<Expectation> expect_wrapped(const Definition& definition,
                                            const Reference& reference, const Problem& problem,
                                            const Declaration& declaration, double max_flops);

}  // namespace kvgate::harness
