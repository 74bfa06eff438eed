#include "harness/operators/common/logits_rows.hpp"

#include <algorithm>

namespace kvgate::harness {
namespace {

constexpr Index gap = 37;
// Each row of a huge tensor takes a granule of device memory.
constexpr Index most_huge_rows = 64;

}  // namespace

void lay_out_logits(Problem& problem, const LogitsRows& rows) {
  const Index width = round_up(rows.columns + rows.overhang, rows.alignment);
  Index stride = rows.gapped ? round_up(width + gap, rows.alignment) : width;
  const bool huge = rows.gapped && rows.huge && rows.rows > 1 && rows.rows <= most_huge_rows;
  if (huge) {
    const Index spread = std::min(ceil_div(Index{1} << 32, rows.rows - 1), Index{1} << 30);
    stride += round_up(spread, 64 * rows.alignment);
  }
  const Tensor& logits = problem.add("logits", rows.role, rows.dtype, {rows.rows, rows.columns},
                                     {stride, 1}, width - rows.columns);
  if (!huge) return;
  Buffer& buffer = problem.buffers.back();
  buffer.live.clear();
  for (Index row = 0; row < rows.rows; ++row) {
    const Index begin = logits.offset_of({row});
    const Index end = begin + (width + gap) * element_bytes(rows.dtype);
    buffer.live.push_back({begin, std::min(end, buffer.bytes)});
  }
}

}  // namespace kvgate::harness
