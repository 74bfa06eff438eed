// What a block needs for its first requests to memory.
#pragma once

#include <algorithm>
#include <cstdint>

#include "split/schedule.hpp"

namespace kvgate::kernels::inline split {

// This goes first in a kernel's parameters. The waits for the others, which ptx/sm90/parameters.cuh
// describes, then fall while memory answers.
struct Opening {
  // So many entries of the table are known to exist, and a worker has `worker_blocks` blocks.
  Opening(const Schedule& schedule, int worker_blocks, const int32_t* table, int64_t entries)
      : pieces(schedule.pieces),
        table(table),
        entries(static_cast<uint32_t>(std::clamp<int64_t>(entries, 0, UINT32_MAX))),
        workers(schedule.workers),
        worker_blocks(worker_blocks) {}

  const Piece* pieces;
  const int32_t* table;
  uint32_t entries;
  uint32_t workers;
  uint32_t worker_blocks;
};

}  // namespace kvgate::kernels::inline split
