// The top-k kernel, for a Team as selection.cuh describes it.
#pragma once

#include <algorithm>
#include <bit>

#include "topk/selection.cuh"

namespace kvgate::kernels::topk {

inline constexpr int kLeastThreads = 256;

constexpr int shared_bytes(int most_slice, int kept_scores, int k) {
  return static_cast<int>(sizeof(Shared) + most_slice / kWarpSize * sizeof(Marks) +
                          std::max(kept_scores / kWarpSize * sizeof(BinLine), k * sizeof(int)));
}

// The least that a block of any size must keep.
inline constexpr int kLeastKept = kLeastThreads * kWarpSize;

struct Grid {
  Params params;
  int threads;
  std::size_t shared_bytes;
};

// For `blocks` blocks a row. Short runs end a row soonest, and long ones cost least if blocks
// must queue for the multiprocessors.
template <class Team>
Grid make_grid(const TopkArgs& args, int blocks, int multiprocessors, int most_shared_bytes) {
  const int64_t scores = std::max<int64_t>(divide_up(args.max_len, blocks),
                                           std::min(args.max_len, Team::kLengthAlone));
  const int slice = static_cast<int>(divide_up(scores, kLongestRun)) * kLongestRun;
  const int depth = int64_t{args.rows} * blocks <= multiprocessors ? 2 * kLeastDepth : kWarpSize;
  const auto wanted = static_cast<unsigned>(slice / depth);
  int threads = std::clamp<int>(std::bit_ceil(wanted), kLeastThreads, kMostThreads);
  const int room =
      static_cast<int>((most_shared_bytes - shared_bytes(slice, 0, 0)) / sizeof(BinLine)) *
      kWarpSize;
  while (room < std::min(slice, threads * kWarpSize)) threads /= 2;
  const int kept = slice <= room ? slice : room & -(threads * kWarpSize);
  return {{args, Divisor(args.page_size), blocks, slice, kept},
          threads,
          static_cast<std::size_t>(shared_bytes(slice, kept, args.k))};
}

// A row no longer than k needs no scores.
__device__ inline void write_all_positions(const TopkArgs& args, int row, int length) {
  int32_t* indices = args.chosen(row);
#pragma unroll 1
  for (int entry = static_cast<int>(threadIdx.x); entry < args.k;
       entry += static_cast<int>(blockDim.x)) {
    indices[entry] = entry < length ? args.index_of(row, entry) : -1;
  }
}

template <class Team>
__global__ void __launch_bounds__(kMostThreads)
    topk_kernel(const __grid_constant__ Params params, const typename Team::Meeting meeting) {
  const TopkArgs& args = params.args;
  const int row = meeting.first_row + (static_cast<int>(blockIdx.x) >> (__ffs(params.blocks) - 1));
  const int rank = static_cast<int>(blockIdx.x) & (params.blocks - 1);
  const int length = args.length(row);

  // While the length is on its way, ask for some scores as if the row were full, 64 bytes a thread,
  // and clear the counts.
  const int guess = static_cast<int>(threadIdx.x) * 16;
  if (guess < min(params.most_slice, args.max_len - rank * params.most_slice))
    prefetch_to_l2(args.scores(row) + rank * params.most_slice + guess);
  Shared& shared = dynamic_shared<Shared>();
  clear(&shared, shared.counts.digits);

  const Team team(meeting, row, length <= max(args.k, Team::kLengthAlone) ? 1 : params.blocks,
                  rank);
  if (rank >= team.blocks) return;
  if (length <= args.k) return write_all_positions(args, row, length);
  Selection<Team>(params, team, row, length).run();
}

}  // namespace kvgate::kernels::topk
