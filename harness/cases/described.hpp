// Users' own operators. operators/described implements this.
#pragma once

#include "harness/cases/operator.hpp"
#include "kvgate/operator.h"

namespace kvgate::harness {

// Adds it to Operators, unless the same one is there. `native` has the reference; it is null in the
// command, which never runs a user's code. Throws BadInput.
const Operator& add_described_operator(const std::string& json, const kvgate_operator* native);

}  // namespace kvgate::harness
