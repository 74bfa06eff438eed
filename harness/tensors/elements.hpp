// The numbers in a problem's tensors.
#pragma once

#include <vector>

#include <array>
#include "harness/tensors/problem.hpp"
#include "references/formats.hpp"

namespace kvgate::harness {

using ref::Format;

// Of a floating-point dtype.
Format format_of(kvgate_dtype dtype);
kvgate_dtype dtype_of(Format format);
// Whether it has 8 bits or fewer, and so needs a scale.
inline bool is_fp8(Format format) { return ref::bytes_of(format) == 1; }

// The last axis of a tensor at these leading indices, multiplied by `scale`.
std::vector<double> read_row(const Problem& problem, const Tensor& tensor,
                             std::initializer_list<Index> indices, double scale = 1);

// An FP32 tensor of one value per head, or one for all; `fallback` if the problem has none.
double head_parameter(const Problem& problem, std::string_view name, Index head, double fallback);

// Threads cost more than they save on less work than this, counted in elements.
constexpr Index least_threaded_work = Index{1} << 18;

}  // namespace kvgate::harness
