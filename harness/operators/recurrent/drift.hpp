// A pool that is never rounded, and how far a kernel's has moved from it.
#pragma once

#include "harness/operators/recurrent/recurrent_operator.hpp"

namespace kvgate::harness {

std::unique_ptr<Drift> follow_recurrent(const RecurrentOperator& op);

}  // namespace kvgate::harness
