// The generated case that has a dump's shapes, formats and features.
#pragma once

#include "harness/cases/case.hpp"
#include "harness/suites/inputs/safetensors.hpp"

namespace kvgate::harness {

// The metadata gives the operator and any axes; the tensors give the others. Throws BadInput.
Case shape_of(const Safetensors& file);

}  // namespace kvgate::harness
