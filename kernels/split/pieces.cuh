// A worker's walk along its chain of pieces.
#pragma once

#include "ptx/sm80/copy.cuh"
#include "split/schedule.hpp"

namespace kvgate::kernels::inline split {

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
