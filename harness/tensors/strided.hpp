// Walks over strided tensors.
#pragma once

#include <cstddef>
#include <functional>

#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

// How many elements at a time are contiguous in both of two tensors of one shape.
Index run_length(const Tensor& a, const Tensor& b);

// Calls visit(offset in a, offset in b) for each such run, in bytes from their first elements.
void for_each_run(const Tensor& a, const Tensor& b, const std::function<void(Index, Index)>& visit);

// The pointers are to the tensors' first elements.
void copy_elements(const Tensor& from, const std::byte* source, const Tensor& to,
                   std::byte* target);

}  // namespace kvgate::harness
