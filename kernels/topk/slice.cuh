// A block's part of a row, which its warps take a run at a time.
#pragma once

#include "ptx/sm80/copy.cuh"
#include "topk/keys.cuh"

namespace kvgate::kernels::topk {

// Of a run, a lane has a hand: four vectors of four scores, which lie a warp's vectors apart.
inline constexpr int kHandScores = 16;
inline constexpr int kRunScores = kWarpSize * kHandScores;

struct Hand {
  // From the lane's first score.
  static __device__ constexpr int offset(int i) { return i / 4 * 4 * kWarpSize + i % 4; }
  static __device__ int first_place(int run) { return run * kRunScores + 4 * lane_index(); }

  float scores[kHandScores];
};

// Places count from an address that suits vectors, so a row's first run begins so many before it.
KVGATE_PORTABLE int skew_of(const float* row) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(row) / sizeof(float) % 4);
}

// The places of each of a team's blocks, in whole runs.
KVGATE_PORTABLE int share_of(int places, int log_blocks) {
  return ((places - 1) >> log_blocks | (kRunScores - 1)) + 1;
}

// What lies before the row or past its end reads as NaN.
struct Slice {
  __device__ Slice(const float* row, int row_length, int share, int rank)
      : row(row), start(rank * share - skew_of(row)), end(min(start + share, row_length)) {}

  __device__ int runs() const {
    return static_cast<unsigned>(max(end - start, 0) + kRunScores - 1) / kRunScores;
  }
  __device__ bool has_run(int run) const { return start + run * kRunScores < end; }
  __device__ bool has_whole(int run) const {
    return start + run * kRunScores >= 0 && start + (run + 1) * kRunScores <= end;
  }
  __device__ bool has_position(int position) const {
    return static_cast<unsigned>(position) < static_cast<unsigned>(end);
  }
  __device__ float score(int place) const {
    return has_position(start + place) ? row[start + place] : NAN;
  }

  __device__ void load(Hand& hand, int run) const {
    const int first = start + Hand::first_place(run);
    const float* from = row + first;
    if (has_whole(run)) {
#pragma unroll
      for (int i = 0; i < kHandScores; i += 4) {
        const float4 four = *reinterpret_cast<const float4*>(from + Hand::offset(i));
        hand.scores[i] = four.x, hand.scores[i + 1] = four.y;
        hand.scores[i + 2] = four.z, hand.scores[i + 3] = four.w;
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kHandScores; ++i)
      hand.scores[i] = has_position(first + Hand::offset(i)) ? from[Hand::offset(i)] : NAN;
  }

  // For a hand that was loaded as if the row were longer.
  __device__ void hide_tail(Hand& hand, int run) const {
    if (start + (run + 1) * kRunScores <= end) return;
    const int left = end - start - Hand::first_place(run);
#pragma unroll
    for (int i = 0; i < kHandScores; ++i) {
      if (Hand::offset(i) >= left) hand.scores[i] = NAN;
    }
  }

  __device__ void prefetch(int run) const {
    const int position = start + run * kRunScores + lane_index() * kHandScores;
    if (has_position(position)) prefetch_to_l2(row + position);
  }

  const float* row;
  int start;  // The position of place 0.
  int end;
};

}  // namespace kvgate::kernels::topk
