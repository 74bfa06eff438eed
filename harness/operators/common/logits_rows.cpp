#include "harness/operators/common/logits_rows.hpp"

#include "harness/operators/common/far_rows.hpp"

namespace kvgate::harness {

void lay_out_logits(Problem& problem, const LogitsRows& rows) {
  constexpr Index gap = 37;
  const Index width = round_up(rows.columns + rows.overhang, rows.alignment);
  Index stride = rows.gapped ? round_up(width + gap, rows.alignment) : width;
  const bool huge = rows.gapped && rows.huge && can_lie_far(rows.rows);
  if (huge) stride += far_distance(rows.rows, rows.alignment);
  problem.add("logits", rows.role, rows.dtype, {rows.rows, rows.columns}, {stride, 1},
              width - rows.columns);
  if (huge) keep_rows(problem, width + gap);
}

}  // namespace kvgate::harness
