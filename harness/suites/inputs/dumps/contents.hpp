// Moves a problem's inputs between their layout in memory and the contiguous tensors of a dump.
#pragma once

#include "harness/suites/inputs/safetensors.hpp"
#include "harness/tensors/poison.hpp"
#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

// Of a sparse pool, only the pages that exist.
Safetensors gather_inputs(const Problem& problem);

// Gives a problem's pools the dump's number of pages. Throws BadInput unless the two then have the
// same inputs, of the same types and shapes.
void fit_to_dump(Problem& problem, const Safetensors& file);

// Outputs, and the gaps between strided rows, get poison.
void scatter_inputs(const Safetensors& file, const Problem& problem, Unused unused);

}  // namespace kvgate::harness
