#pragma once

#include "common/runs.hpp"
#include "faults/runtime/team.hpp"

namespace KVGATE_FAULTS {

// The team decodes a row that `run_at(d)` gives piece by piece.
template <class RunAt>
KVGATE_TEAM void decode_row(int dim, const RunAt& run_at, float* values) {
  for (int d = 0; d < dim;) {
    const Run run = run_at(d);
    const int count = smaller(run.count, dim - d);
    float* to = values + d;
    d += count;
    if (run.coding != Coding::floats) {
      team::each(count, [=](int i) { to[i] = value_of(run, i); });
      continue;
    }
    with_format(run.dtype, [&](auto format) {
      const auto* codes = reinterpret_cast<const typename decltype(format)::Code*>(run.data);
      const float scale = run.scale;
      team::lanes(count, [=](int i) { to[i] = format.decode(codes[i]) * scale; });
    });
  }
}

KVGATE_TEAM void clear_row(int dim, float* values) {
  team::lanes(dim, [=](int d) { values[d] = 0.0f; });
}

// A product as signed 32-bit arithmetic gives it.
KVGATE_TEAM int32_t product_32(int64_t a, int64_t b) { return static_cast<int32_t>(a * b); }

}  // namespace KVGATE_FAULTS
