// Judges a recurrent step: its outputs, its new states, and every byte of the pool that must stay.
#pragma once

#include "harness/operators/recurrent/recurrent_operator.hpp"

namespace kvgate::harness {

std::unique_ptr<Expectation> expect_recurrent(const RecurrentOperator& op, const Problem& problem,
                                              const Declaration& declaration);

}  // namespace kvgate::harness
