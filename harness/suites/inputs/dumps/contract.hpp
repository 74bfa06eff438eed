// Whether tensors from outside keep their operator's contract.
#pragma once

#include "harness/cases/case.hpp"

namespace kvgate::harness {

// Throws BadInput for an index or a length that is out of range, and for a key, value or query that
// is read and is not finite.
void enforce_contract(const Case& c);

}  // namespace kvgate::harness
