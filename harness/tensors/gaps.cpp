#include "harness/tensors/gaps.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace kvgate::harness {
namespace {

// Rows are counted over all axes but the last.
Index row_offset(const Tensor& tensor, Index row) {
  Index elements = 0;
  for (Index axis = std::ssize(tensor.shape) - 2; axis >= 0; --axis) {
    elements += row % tensor.shape[axis] * tensor.strides[axis];
    row /= tensor.shape[axis];
  }
  return tensor.offset + elements * element_bytes(tensor.dtype);
}

}  // namespace

std::optional<Index> first_change(const Buffer& before, const Buffer& after, ByteRange range) {
  for (const ByteRange& live : before.live) {
    const Index begin = std::max(range.begin, live.begin);
    const Index end = std::min(range.end, live.end);
    const std::byte* given = before.host.get();
    const std::byte* left = after.host.get();
    if (begin >= end || std::memcmp(given + begin, left + begin, end - begin) == 0) continue;
    return std::mismatch(given + begin, given + end, left + begin).first - given;
  }
  return std::nullopt;
}

std::optional<Finding> find_write_in_gaps(const Problem& before, const Problem& after,
                                          const std::string& tensor) {
  const Tensor& view = before.tensor(tensor);
  const Index rows = view.elements() / view.shape.back();
  const Index row_bytes = (view.shape.back() + view.overhang) * element_bytes(view.dtype);
  if (rows * row_bytes == view.span()) return std::nullopt;
  for (Index row = 0; row + 1 < rows; ++row) {
    const ByteRange gap{row_offset(view, row) + row_bytes, row_offset(view, row + 1)};
    const auto at = first_change(before.buffer_of(view), after.buffers[view.buffer], gap);
    if (!at) continue;
    const Index distance = *at - gap.begin;
    return Finding{
        "out_of_bounds_write",
        tensor + " is written between its rows",
        fmt::format("out-of-bounds write: {}, in the gap after row {}, from byte {} of it", tensor,
                    row, distance),
        {{"tensor", tensor}, {"row", row}, {"distance", distance}}};
  }
  return std::nullopt;
}

}  // namespace kvgate::harness
