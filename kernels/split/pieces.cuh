// A worker's walk along its chain of pieces.
#pragma once

#include "ptx/sm80/copy.cuh"
#include "split/opening.hpp"

namespace kvgate::kernels::inline split {

// The grid pulls the workers' first pieces into L2, and the start of the table, a sector a thread.
// Each block has yet to learn which entries it needs, and would otherwise make a second trip to
// memory for them. Blocks may be numbered in any order. This must come before the load of the
// block's piece, or the compiler waits for that first.
__device__ inline void prefetch_opening(const Opening& opening, uint32_t block) {
  constexpr int kSectorEntries = 8;
  if (threadIdx.x == 0 && block < opening.workers) prefetch_to_l2(opening.pieces + block);
  const uint32_t entry =
      (threadIdx.x * opening.workers * opening.worker_blocks + block) * kSectorEntries;
  if (entry < opening.entries) prefetch_to_l2(opening.table + entry);
}

// For a grid whose workers lie along y.
__device__ inline void prefetch_opening_by_y(const Opening& opening) {
  prefetch_opening(opening, blockIdx.x * opening.workers + blockIdx.y);
}

// `visit` gets the piece where it lies. What it reads again after a long loop comes from L1, and
// takes no register meanwhile.
template <class Visit>
__device__ void for_each_piece(const Piece* pieces, int worker, Visit visit) {
  for (int index = worker; index != kNone; index = pieces[index].next) {
    const Piece whole = pieces[index];
    if (whole.next != kNone) prefetch_to_l2(pieces + whole.next);
    if (whole.row != kNone) visit(pieces[index]);
  }
}

}  // namespace kvgate::kernels::inline split
