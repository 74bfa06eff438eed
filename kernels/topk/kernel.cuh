// The top-k kernel. docs/hopper-attention.md describes its schedule.
//
// A Team is the blocks that share a row. It has `blocks`, `rank`, kMostBlocks, and kLengthAlone,
// up to which one block is quicker than several that must exchange their counts. It also has:
//   Team(meeting, row, blocks, rank)  `meeting` is from the host, and has the `first_row`.
//   share(histogram)                  By every thread. Returns once all blocks have shared theirs.
//   load(count, rank)                 That count of a shared histogram, as another block has it.
//   leave(), await_leaving()          Around what follows the last load.
#pragma once

#include <algorithm>
#include <bit>

#include "common/topk.hpp"
#include "ptx/sm80/copy.cuh"
#include "ptx/sm80/shared_memory.cuh"
#include "topk/slice.cuh"

namespace kvgate::kernels::topk {

inline constexpr int kMostThreads = 1024;

// With this many chosen in a run, testing each bit is quicker than searching for the next.
inline constexpr int kDenseRun = 64;

struct Params {
  TopkArgs args;
  int blocks;       // Per row.
  int most_runs;    // Per block.
  int copied_runs;  // A slice no longer than this is read once, and kept in shared memory.
};

struct Histograms {
  Histogram<kFirstBits> first;
  Histogram<kLaterBits> later[kLaterDigits];
};

// The marks, the copy of the slice and the block's positions follow, in that order.
struct alignas(16) Shared {
  Histograms histograms;
  Cut cut;
  int2 warp_counts[kMostThreads / kWarpSize];
};

constexpr int shared_bytes(int most_runs, int copied_runs, int k) {
  return static_cast<int>(sizeof(Shared) + most_runs * kWarpSize * sizeof(Marks) +
                          copied_runs * kRunLength * sizeof(float) + k * sizeof(int));
}

// For `blocks` blocks a row, each with at most this much shared memory.
template <class Team>
Params make_params(const TopkArgs& args, int blocks, int most_shared_bytes) {
  const int64_t slice = std::max<int64_t>(divide_up(args.max_len, blocks),
                                          std::min(args.max_len, Team::kLengthAlone));
  const int runs = static_cast<int>(divide_up(slice, kRunLength));

  // Without a copy the second pass relies on L1, which a team's barriers empty.
  constexpr int kRunBytes = kRunLength * sizeof(float);
  const int room = (most_shared_bytes - shared_bytes(runs, 0, args.k)) / kRunBytes;
  return {.args = args,
          .blocks = blocks,
          .most_runs = runs,
          .copied_runs = runs <= room || blocks > 1 ? std::min(runs, room) : 0};
}

// A warp for each run, as far as they go, in a number that is a power of two.
inline int block_threads(const Params& params) {
  const int warps = static_cast<int>(std::bit_ceil(static_cast<unsigned>(params.most_runs)));
  return std::clamp(warps * kWarpSize, kScanThreads, kMostThreads);
}

inline std::size_t shared_bytes(const Params& params) {
  return shared_bytes(params.most_runs, params.copied_runs, params.args.k);
}

template <class Team>
class Selection {
 public:
  __device__ Selection(const Params& params, const Team& team, int row, int length)
      : args_(params.args),
        team_(team),
        row_(row),
        slice_(team, length),
        shared_(dynamic_shared<Shared>()),
        marks_(reinterpret_cast<Marks*>(&shared_ + 1)),
        copy_(reinterpret_cast<float*>(marks_ + params.most_runs * kWarpSize)),
        positions_(reinterpret_cast<int*>(copy_ + params.copied_runs * kRunLength)),
        copied_(slice_.length <= params.copied_runs * kRunLength),
        scores_(args_.logits + row * args_.logits_stride + slice_.start),
        cut_{.wanted = args_.k} {}

  __device__ void run() {
    // The first digit takes two passes over every score.
    count_first_digit();
    agree_on_digit(shared_.histograms.first);
    mark_by_first_digit();

    // The others visit only the scores that are still tied.
    int shift = 32 - kFirstBits;
    auto* histogram = shared_.histograms.later;
#pragma unroll 1
    for (; shift > 0 && cut_.tied > cut_.wanted; shift -= kLaterBits, ++histogram) {
      sift_tied(shift, [&](uint32_t key) { histogram->count(key >> (shift - kLaterBits)); });
      agree_on_digit(*histogram);
    }
    sift_tied(shift, [](uint32_t) {});

    // A block's histograms must outlast the others' reads of them.
    team_.leave();
    write_positions();
    team_.await_leaving();
  }

 private:
  __device__ Marks& marks(int run) const { return marks_[run * kWarpSize + lane_index()]; }

  __device__ void count_first_digit() {
    for (int run = slice_.first_run; run < slice_.end_run; ++run) {
      float values[kWarpSize];
      slice_.load(values, scores_, run);
#pragma unroll
      for (int bit = 0; bit < kWarpSize; ++bit) {
        shared_.histograms.first.count(key_of(values[bit]) >> (32 - kFirstBits));
        if (copied_) copy_[Slice::place(run, bit)] = values[bit];
      }
    }
    if (copied_) scores_ = copy_;
  }

  template <int kBits>
  __device__ void agree_on_digit(Histogram<kBits>& histogram) {
    __syncthreads();
    accumulate(histogram);
    team_.share(histogram);
    if (warp_index() == 0) {
      const Cut cut = narrow(cut_, team_, histogram);
      if (lane_index() == 0) shared_.cut = cut;
    }
    __syncthreads();
    cut_ = shared_.cut;
  }

  // Goes backwards, so that a slice too long to copy starts with what L1 still holds.
  __device__ void mark_by_first_digit() {
    constexpr int kShift = 32 - kFirstBits;
    const uint32_t least_tied = cut_.prefix << kShift;
    if (least_tied <= key_of(-INFINITY)) {
      // No score lies below such a cut to serve as its bound, so all are left to be sifted.
      for (int run = slice_.first_run; run < slice_.end_run; ++run) marks(run) = {0, ~0u};
      return;
    }
    for (int run = slice_.end_run - 1; run >= slice_.first_run; --run) {
      float values[kWarpSize];
      slice_.load(values, scores_, run);
      const uint32_t chosen = mask_above(values, score_of(least_tied + (1 << kShift) - 1));
      marks(run) = {chosen, mask_above(values, score_of(least_tied - 1)) & ~chosen};
    }
  }

  // Brings the marks up to date with the prefix, which has all but `shift` bits of a key, and
  // visits the keys that are still tied.
  template <class Visit>
  __device__ void sift_tied(int shift, Visit visit) {
    for (int run = slice_.first_run; run < slice_.end_run; ++run) {
      Marks own = marks(run);
      for_each_bit(own.tied, [&](int bit) {
        const uint32_t key = key_of(slice_.load(scores_, run, bit));
        if (key >> shift == cut_.prefix) return visit(key);
        own.tied ^= 1u << bit;
        if (key >> shift > cut_.prefix) own.chosen |= 1u << bit;
      });
      marks(run) = own;
    }
  }

  // How many of the output's entries come before a point with these counts of marks before it.
  __device__ int entries_before(int chosen, int tied) const {
    return chosen + min(tied, cut_.wanted);
  }

  __device__ void write_positions() {
    // Count the marks before this warp, and before the next block.
    int2 own{};
#pragma unroll 1
    for (int run = slice_.first_run; run < slice_.end_run; ++run) {
      own = {own.x + __popc(marks(run).chosen), own.y + __popc(marks(run).tied)};
    }
    const int warp = warp_index();
    own = {__reduce_add_sync(kAllLanes, own.x), __reduce_add_sync(kAllLanes, own.y)};
    if (lane_index() == 0) shared_.warp_counts[warp] = own;
    __syncthreads();
    const auto marks_before = [&](int end_warp) {
      const int2 counts = lane_index() < end_warp ? shared_.warp_counts[lane_index()] : int2{};
      return int2{cut_.chosen_before + __reduce_add_sync(kAllLanes, counts.x),
                  cut_.tied_before + __reduce_add_sync(kAllLanes, counts.y)};
    };
    int2 before = marks_before(warp);
    const int2 after = marks_before(static_cast<int>(blockDim.x) / kWarpSize);

    // List the positions in shared memory, so that they go out in whole lines.
    for (int run = slice_.first_run; run < slice_.end_run; ++run) list_run(run, before);
    __syncthreads();
    copy_out(entries_before(cut_.chosen_before, cut_.tied_before),
             entries_before(after.x, after.y));
  }

  __device__ void copy_out(int first, int end) {
    int32_t* indices = args_.indices + row_ * args_.indices_stride;
    const int step = static_cast<int>(blockDim.x);
    first += static_cast<int>(threadIdx.x);
    if (args_.page_table != nullptr) {
#pragma unroll 2
      for (int entry = first; entry < end; entry += step) {
        indices[entry] = args_.index_of(row_, positions_[entry]);
      }
      return;
    }

    // Loads that are made whether or not they are needed can all be in flight together.
    constexpr int kBatch = 4;
#pragma unroll 1
    for (; first < end; first += kBatch * step) {
      int batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch[i] = positions_[min(first + i * step, end - 1)];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * step < end) indices[first + i * step] = batch[i];
      }
    }
  }

  // `before` counts the chosen and the tied before this run, and moves on to the next.
  __device__ void list_run(int run, int2& before) {
    const uint32_t chosen = transpose_bits(marks(run).chosen);
    uint32_t tied = marks(run).tied;
    if (__any_sync(kAllLanes, tied != 0)) tied = transpose_bits(tied);
    const int counts = __popc(chosen) | __popc(tied) << 16;
    const int through = running_sum(counts);
    const int tied_before = before.y + ((through - counts) >> 16);
    int* entry = positions_ + entries_before(before.x + ((through - counts) & 0xffff), tied_before);

    // Drop the ties that come too late.
    const int room = cut_.wanted - tied_before;
    if (room <= 0) tied = 0;
    while (tied != 0 && __popc(tied) > room) tied ^= 0x80000000u >> __clz(static_cast<int>(tied));

    const int first = slice_.start + run * kRunLength + lane_index() * kWarpSize;
    const int total = __shfl_sync(kAllLanes, through, kWarpSize - 1);
    const uint32_t listed = chosen | tied;
    if ((total & 0xffff) < kDenseRun) {
      for_each_bit(listed, [&](int bit) { *entry++ = first + bit; });
    } else {
#pragma unroll
      for (int bit = 0; bit < kWarpSize; ++bit) {
        if ((listed >> bit & 1) != 0) *entry++ = first + bit;
      }
    }
    before = {before.x + (total & 0xffff), before.y + (total >> 16)};
  }

  const TopkArgs& args_;
  Team team_;
  int row_;
  Slice slice_;
  Shared& shared_;
  Marks* marks_;
  float* copy_;
  int* positions_;
  bool copied_;
  const float* scores_;
  Cut cut_;
};

// A row no longer than k needs no scores.
__device__ inline void write_all_positions(const TopkArgs& args, int row, int length) {
  int32_t* indices = args.indices + row * args.indices_stride;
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

  // While the length is on its way, ask for a few scores as if the row were full, a sector a
  // thread, and clear the histograms.
  const int guess = rank * params.most_runs * kRunLength + static_cast<int>(threadIdx.x) * 8;
  if (guess < args.max_len) prefetch_to_l2(args.logits + row * args.logits_stride + guess);
  auto* counts = reinterpret_cast<int4*>(&dynamic_shared<Shared>().histograms);
  for (unsigned i = threadIdx.x; i < sizeof(Histograms) / sizeof(int4); i += blockDim.x) {
    counts[i] = {};
  }
  __syncthreads();

  const Team team(meeting, row, length <= max(args.k, Team::kLengthAlone) ? 1 : params.blocks,
                  rank);
  if (rank >= team.blocks) return;
  if (length <= args.k) return write_all_positions(args, row, length);
  Selection<Team>(params, team, row, length).run();
}

}  // namespace kvgate::kernels::topk
