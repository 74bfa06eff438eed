// The two parts of an input's rows as contiguous tensors of their own, which `cut.TENSOR` asks for.
#pragma once

#include "harness/cases/operator.hpp"
#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

// Adds TENSOR_front and TENSOR_back, with no memory, or lays them out anew if they are there.
// Throws BadInput if the problem has no such input, and NotSupported if it cannot be cut there.
void lay_out_cuts(Problem& problem, const Declaration& declaration);

Problem lay_out_with_cuts(const Case& c, const Conventions& conventions);

// Once the whole tensors have their values, and the parts their memory.
void fill_cuts(const Problem& problem, const Declaration& declaration);

}  // namespace kvgate::harness
