// A block's part of a row, and the marks on its scores.
#pragma once

#include "ptx/sm80/copy.cuh"
#include "topk/histogram.cuh"

namespace kvgate::kernels::topk {

// A warp takes a run of 32 x depth scores, of which lane l holds those at l, l + 32 and so on.
inline constexpr int kLeastDepth = 8;
inline constexpr int kLongestRun = kWarpSize * kWarpSize;

// divide_up for a power of two.
__device__ inline int shares(int count, int takers) {
  return (count + takers - 1) >> (31 - __clz(takers));
}

struct Slice {
  __device__ Slice(const auto& team, const float* row, int row_length) {
    const int share = shares(shares(row_length, kLongestRun), team.blocks) * kLongestRun;
    start = min(team.rank * share, row_length);
    length = min(share, row_length - start);
    scores = row + start;
  }

  // The run from `first` on. Past the end come NaNs. They lose to every real position, even to a
  // NaN, by being later.
  template <int kDepth>
  __device__ void load(float (&values)[kDepth], int first) const {
    const float* own = scores + first + lane_index();
    if (first + kDepth * kWarpSize <= length) {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) values[i] = own[i * kWarpSize];
      return;
    }
    const int left = length - first - lane_index();
#pragma unroll
    for (int i = 0; i < kDepth; ++i) values[i] = i * kWarpSize < left ? own[i * kWarpSize] : NAN;
  }
  __device__ uint32_t key(int place) const { return key_of(place < length ? scores[place] : NAN); }

  // For a run of the longest kind.
  __device__ void prefetch(int first) const {
    const int line = first + lane_index() * kWarpSize;
    if (line < length) prefetch_to_l2(scores + line);
  }

  const float* scores;
  int start;
  int length;
};

// Where 32 neighbouring scores stand against the cut, a bit for each.
struct alignas(8) Marks {
  uint32_t chosen;
  uint32_t unbeaten;  // Chosen or tied.

  __device__ uint32_t tied() const { return unbeaten & ~chosen; }
};

// The bins of 32 neighbouring scores. Word i has those of scores i and i + 16, and neighbouring
// lines swap their chunks, so that a lane can read a line with no bank conflict.
struct alignas(16) BinLine {
  static constexpr int kChunks = 4;

  // By a whole warp, with `line` known at compile time but for a multiple of 8.
  __device__ void store(int line, uint32_t bin) {
    const int lane = lane_index();
    reinterpret_cast<uint16_t*>(
        chunks + (lane / 4 % kChunks ^ line / 2 % kChunks))[lane % 4 * 2 + lane / 16] =
        static_cast<uint16_t>(bin);
  }

  // The top bit of each half of a sum tells whether that bin reaches the bound.
  __device__ Marks mark(int line, int cut_bin) const {
    const uint32_t to_unbeaten = (0x8000 - cut_bin) * 0x10001U, to_chosen = to_unbeaten - 0x10001;
    Marks marks{};
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const uint4 four = chunks[chunk ^ line / 2 % kChunks];
      const uint32_t words[] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int bit = 4 * chunk + i;
        marks.chosen |= (words[i] + to_chosen) >> (15 - bit) & 0x10001U << bit;
        marks.unbeaten |= (words[i] + to_unbeaten) >> (15 - bit) & 0x10001U << bit;
      }
    }
    return marks;
  }

  uint4 chunks[kChunks];
};

// From the highest down, which takes one instruction less.
template <class Visit>
__device__ void for_each_bit(uint32_t mask, Visit visit) {
  while (mask != 0) {
    const int bit = 31 - __clz(static_cast<int>(mask));
    mask ^= 1U << bit;
    visit(bit);
  }
}

}  // namespace kvgate::kernels::topk
