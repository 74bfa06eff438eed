// Lays out and fills the tensors that a definition lists.
#pragma once

#include "harness/operators/described/definition.hpp"

namespace kvgate::harness {

// Why the case gives them no shapes, or shapes over the limits; or nothing.
std::string why_shapes_invalid(const Definition& definition, const Case& c);

// Adds them with their scalars, features and work.
void lay_out_tensors(Problem& problem, const Definition& definition, const Case& c);

void fill_tensors(const Problem& problem, const Definition& definition, const Case& c);

}  // namespace kvgate::harness
