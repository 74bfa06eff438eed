// Parts of a problem's tensors. Each tensor that changes must have a buffer of its own.
#pragma once

#include <string_view>

#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

struct Slice {
  std::size_t axis;
  Index begin;
  Index count;
};

// Gives the tensor this layout and new memory, with every bit set.
Tensor& lay_out_anew(Problem& problem, std::string_view name, const Shape& shape,
                     const Shape& strides = {});

// Replaces the tensor, if the problem has it, with a copy of a slice of it.
void keep_slice(Problem& problem, std::string_view name, const Slice& slice);

// Copies the tensor of `part`, if it has it, into that slice of the whole's.
void put_slice(const Problem& whole, const Problem& part, std::string_view name,
               const Slice& slice);

}  // namespace kvgate::harness
