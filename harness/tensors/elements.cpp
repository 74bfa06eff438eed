#include "harness/tensors/elements.hpp"

#include <algorithm>
#include <array>

namespace kvgate::harness {

namespace {

// In the order of kvgate_dtype.
constexpr std::array dtype_formats{Format::fp32, Format::fp16, Format::bf16,
                                   Format::e4m3, Format::e5m2, Format::e4m3_fnuz};

}  // namespace

Format format_of(kvgate_dtype dtype) { return dtype_formats.at(dtype); }

kvgate_dtype dtype_of(Format format) {
  return static_cast<kvgate_dtype>(std::ranges::find(dtype_formats, format) -
                                   dtype_formats.begin());
}

std::vector<double> read_row(const Problem& problem, const Tensor& tensor,
                             std::initializer_list<Index> indices, double scale) {
  std::vector<double> row(tensor.shape.back());
  ref::load_row(format_of(tensor.dtype), problem.data(tensor, indices), row, scale);
  return row;
}

double head_parameter(const Problem& problem, std::string_view name, Index head, double fallback) {
  const Tensor* tensor = problem.find(name);
  if (tensor == nullptr) return fallback;
  return *problem.data<float>(*tensor, {tensor->shape[0] > 1 ? head : 0});
}

}  // namespace kvgate::harness
