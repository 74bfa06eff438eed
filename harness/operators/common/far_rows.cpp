#include "harness/operators/common/far_rows.hpp"

#include <algorithm>

namespace kvgate::harness {

Index far_distance(Index rows, Index alignment) {
  return round_up(std::min(ceil_div(Index{1} << 32, rows - 1), Index{1} << 30), 64 * alignment);
}

void keep_rows(Problem& problem, Index elements) {
  const Tensor& tensor = problem.tensors.back();
  Buffer& buffer = problem.buffers.back();
  buffer.live.clear();
  for (Index row = 0; row < tensor.shape[0]; ++row) {
    const Index begin = tensor.offset_of({row});
    const Index end = begin + elements * element_bytes(tensor.dtype);
    buffer.live.push_back({begin, std::min(end, buffer.bytes)});
  }
}

}  // namespace kvgate::harness
