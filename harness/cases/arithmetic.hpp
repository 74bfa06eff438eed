// The arithmetic and the conventions that a kernel declares, in the references' terms.
#pragma once

#include "harness/cases/declaration.hpp"
#include "harness/tensors/elements.hpp"
#include "references/arithmetic.hpp"

namespace kvgate::harness {

ref::Arithmetic arithmetic_of(const Declaration& declaration, Format output, Format cache);

// From the values of the declarations `lse_base` and `lse_empty`: the natural logarithm of the
// base, and the LSE of an empty row.
double lse_unit(const std::string& base);
double empty_lse(const std::string& infinity);

}  // namespace kvgate::harness
