// The top-k kernel, for a Team as team.cuh describes it.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "common/topk.hpp"
#include "ptx/sm80/shared_memory.cuh"
#include "topk/selection.cuh"

namespace kvgate::kernels::topk {

inline constexpr int kRunMarksBytes = kWarpSize * sizeof(Marks);

constexpr int shared_bytes(int most_runs, int kept_runs, int k) {
  return static_cast<int>(sizeof(Shared)) + most_runs * kRunMarksBytes +
         std::max<int>(kept_runs * HandBins::kRunBytes, k * sizeof(int));
}

struct Grid {
  Params params;
  int threads;
  std::size_t shared_bytes;
};

// For `blocks` blocks a row. A warp for each run ends a row soonest.
template <class Team>
Grid make_grid(const TopkArgs& args, int blocks, int most_shared_bytes) {
  const int log_blocks = std::countr_zero(static_cast<unsigned>(blocks));
  const int skew = args.rows > 1 && args.logits_stride % 4 != 0 ? 3 : skew_of(args.logits);
  const int share = share_of(args.max_len + skew, log_blocks);
  const int alone = share_of(std::min(args.max_len, Team::kLengthAlone) + skew, 0);
  const int runs = std::max(share, alone) / kRunScores;
  const int threads = std::clamp<int>(std::bit_ceil(static_cast<unsigned>(runs)) * kWarpSize,
                                      kLeastThreads, kMostThreads);
  const int room = (most_shared_bytes - shared_bytes(runs, 0, 0)) / HandBins::kRunBytes;
  const int kept = std::clamp(runs - threads / kWarpSize, 0, room);

  // Memory delivers about so much while a length is on its way. With more, short rows would wait
  // behind scores that they do not have.
  constexpr int kEagerRuns = (1200 << 10) / (kRunScores * sizeof(float));
  const auto eager =
      static_cast<int>(divide_up(kEagerRuns, int64_t{std::max(args.rows, 1)} * blocks));
  return {{.lengths = args.lengths,
           .logits = args.logits,
           .logits_stride = args.logits_stride,
           .capacity = args.max_len,
           .k = args.k,
           .log_blocks = log_blocks,
           .full_share = share,
           .warps = threads / kWarpSize,
           .eager_warps = eager,
           .most_runs = runs,
           .kept_runs = kept,
           .indices = args.indices,
           .indices_stride = args.indices_stride,
           .page_table = args.page_table,
           .table_stride = args.table_stride,
           .rows_per_request = args.rows_per_request,
           .page_size = Divisor(args.page_size)},
          threads,
          static_cast<std::size_t>(shared_bytes(runs, kept, args.k))};
}

// The compiler would work the address out at each use, from a special register that is slow to
// read.
__device__ inline Shared& located_once() {
  const uint32_t own = shared_address(&dynamic_shared<Shared>()) + lane_index();
  return shared_at<Shared>(__shfl_sync(kAllLanes, own, 0));
}

template <class Team>
__global__ void __launch_bounds__(kMostThreads)
    topk_kernel(const __grid_constant__ Params params, const typename Team::Meeting meeting) {
  const int blocks = 1 << params.log_blocks, warp = warp_index();
  const int row = meeting.first_row + static_cast<int>(blockIdx.x >> params.log_blocks);
  const int rank = static_cast<int>(blockIdx.x) & (blocks - 1);
  const int length = params.lengths[row];
  const float* scores = params.logits + row * params.logits_stride;

  // While the length is on its way, load as if the row were full, and clear the counts.
  Sample sample;
  const bool samples = warp == kLeastThreads / kWarpSize - 1 && params.capacity > params.k;
  if (samples) sample.load(scores, params.capacity, params.k);
  const Slice full(scores, params.capacity, params.full_share, rank);
  const bool is_eager = warp < params.eager_warps && full.has_run(warp);
  Hand hand;
  if (is_eager) full.load(hand, warp);
  const Indices indices(params, row);
  Shared& shared = located_once();
  clear<offsetof(Shared, counts.histograms) + sizeof(Histogram)>(&shared);
  __syncthreads();

  const bool is_alone = blocks == 1 || length <= max(params.k, Team::kLengthAlone);
  if (is_alone && rank > 0) return;

  // A row no longer than k needs no scores.
  if (length <= params.k) {
    return indices.write(0, params.k, [&](int entry) { return entry < length ? entry : -1; });
  }
  if (samples) {
    const Bins bins(sample, length);
    if (lane_index() == 0) shared.bins = bins;
  }
  const int share = share_of(length + skew_of(scores), is_alone ? 0 : params.log_blocks);
  const Slice slice(scores, length, share, rank);
  if (slice.has_run(warp)) {
    if (is_eager && slice.start == full.start) {
      slice.hide_tail(hand, warp);
    } else {
      slice.load(hand, warp);
    }
    slice.prefetch(warp + params.warps);
  }
  __syncthreads();
  if (is_alone) return Selection(params, Alone{warp}, indices, slice, shared).run(hand);
  const Team team({warp, params.warps, blocks, rank}, meeting, row);
  Selection(params, team, indices, slice, shared).run(hand);
}

}  // namespace kvgate::kernels::topk
