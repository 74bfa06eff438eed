#include "harness/tensors/slices.hpp"

#include <algorithm>
#include <cstring>

#include "harness/tensors/strided.hpp"

namespace kvgate::harness {
namespace {

Tensor view_of(Tensor tensor, const Slice& slice) {
  tensor.offset += slice.begin * tensor.strides[slice.axis] * element_bytes(tensor.dtype);
  tensor.shape[slice.axis] = slice.count;
  return tensor;
}

// The axes outside the sliced one close up.
Shape strides_of(const Tensor& tensor, const Slice& slice) {
  auto strides = tensor.strides;
  const Index size = tensor.shape[slice.axis];
  for (std::size_t axis = 0; slice.axis > 0 && axis < strides.size(); ++axis) {
    if (axis != slice.axis && strides[axis] >= tensor.strides[slice.axis] * size) {
      strides[axis] = strides[axis] / size * slice.count;
    }
  }
  return strides;
}

}  // namespace

Tensor& lay_out_anew(Problem& problem, std::string_view name, const Shape& shape,
                     const Shape& strides) {
  auto& tensor = *std::ranges::find(problem.tensors, name, &Tensor::name);
  tensor.strides = strides.empty() ? contiguous_strides(shape) : strides;
  tensor.shape = shape;
  tensor.offset = 0;
  auto& buffer = problem.buffers[tensor.buffer];
  buffer = {buffer.name, buffer.role, tensor.span(), {{0, tensor.span()}}};
  problem.allocate();
  std::memset(buffer.host.get(), 0xff, buffer.bytes);
  return tensor;
}

void keep_slice(Problem& problem, std::string_view name, const Slice& slice) {
  const auto* whole = problem.find(name);
  if (whole == nullptr) return;
  const auto view = view_of(*whole, slice);
  const auto memory = problem.buffer_of(view).host;
  const auto& part = lay_out_anew(problem, name, view.shape, strides_of(*whole, slice));
  copy_elements(view, memory.get() + view.offset, part, problem.data(part));
}

void put_slice(const Problem& whole, const Problem& part, std::string_view name,
               const Slice& slice) {
  const auto* tensor = part.find(name);
  if (tensor == nullptr) return;
  const auto view = view_of(whole.tensor(name), slice);
  copy_elements(*tensor, part.data(*tensor), view, whole.data(view));
}

}  // namespace kvgate::harness
