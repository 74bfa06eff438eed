// Attention over selected pages. A row of the schedule is then one query token of the batch, and
// its keys are numbered by their place in that token's list for a KV head. Few calls have lists, so
// nothing of this is kept in registers from one tile to the next.
#pragma once

#include "attention/config.cuh"

namespace kvgate::kernels::attention {

template <class C>
__device__ bool selects(const Params& params) {
  return has_wide_kernel(C::kDim) && params.args.selected.count > 0;
}

// Where one of a piece's keys is in its request; kNone if there is no such page, or if the key
// comes after the query.
__device__ inline int selected_position(const Params& params, const Piece& piece, int kv_head,
                                        int key) {
  const SelectedPages& selected = params.args.selected;
  const int page = __ldg(selected.data + not_hoisted(kv_head) * selected.head_stride +
                         piece.row * selected.token_stride + params.page_size.quotient(key));
  const int position = page * params.page_size.value() + params.page_size.remainder(key);
  return page >= 0 && position < piece.length ? position : kNone;
}

// By a whole warp. A bit for each of kKeys keys from `first` on that the query does not see.
template <int kKeys>
__device__ uint32_t unselected_keys(const Params& params, const Piece& piece, int kv_head,
                                    int first) {
  const int key = first + lane_index();
  const bool listed = lane_index() < kKeys && key < listed_keys(params, piece.length);
  return __ballot_sync(kAllLanes, listed && selected_position(params, piece, kv_head, key) < 0);
}

}  // namespace kvgate::kernels::attention
