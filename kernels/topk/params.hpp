// What the top-k kernel is launched with.
#pragma once

#include <cstdint>

#include "split/divisor.hpp"

namespace kvgate::kernels::topk {

// A warp waits for each 64 bytes of these that it has not read yet. The first loads need only the
// first 48, which share theirs with what the driver adds.
struct Params {
  const int32_t* lengths;
  const float* logits;
  int64_t logits_stride;
  int capacity;
  int k;
  int log_blocks;   // Of a row.
  int full_share;   // A block's places of a row that fills its capacity.
  int warps;        // Of a block,
  int eager_warps;  // and those that load before they know the length.

  int most_runs;  // Of a block,
  int kept_runs;  // and those whose bins it has room for.
  int32_t* indices;
  int64_t indices_stride;
  const int32_t* page_table;  // Null without page_lookup.
  int64_t table_stride;
  int rows_per_request;
  Divisor page_size;
};

}  // namespace kvgate::kernels::topk
