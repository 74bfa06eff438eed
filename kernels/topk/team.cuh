// The blocks that share a row, and what they keep in shared memory.
//
// A Team of several derives from Members. It has kLengthAlone, up to which one block is quicker
// than several that must exchange their counts, and:
//   Team(members, meeting, row)  `meeting` is from the host, and has the `first_row`.
//   share(counts)                By every thread, for a part of Counts. Returns once all blocks
//                                have shared theirs.
//   load(count, rank)            A count that was shared, as another block has it.
//   leave(), await_leaving()     Around what follows the last load.
#pragma once

#include "topk/histogram.cuh"

namespace kvgate::kernels::topk {

inline constexpr int kMostThreads = 1024;

// More tied scores than this are told apart a digit at a time.
inline constexpr int kMostListed = 256;
inline constexpr int kDigitBits = 8;
inline constexpr int kDigits = 32 / kDigitBits;

// A tied score's key, and then its position's complement: the greatest wins.
struct alignas(16) Ties {
  uint64_t entries[kMostListed];
};

// What the blocks of a team show each other.
struct Counts {
  Ties ties;  // A block's own, and zeros in the others' places.

  // The scores' bins are counted in the first, and then digits take turns. Once all blocks have
  // shared one, none still reads the other.
  Histogram histograms[2];
};

// The marks follow, and then the scores' bins or the block's positions.
struct alignas(16) Shared {
  // These are zero at the start, and so are the counts but for the second histogram.
  Ties all_ties;
  int listed;
  int winners_before;  // Among the ties of lower ranks.
  int numbered;
  Counts counts;
  Cut cut;
  Bins bins;
  int warp_counts[kMostThreads / kWarpSize];
};

// By the whole block, for a multiple of 16 bytes.
template <int kBytes>
__device__ void clear(void* first) {
  constexpr int kVectors = kBytes / sizeof(int4);
#pragma unroll
  for (int done = 0; done < kVectors; done += kLeastThreads) {
    if (static_cast<int>(threadIdx.x) < min(kVectors - done, kLeastThreads))
      static_cast<int4*>(first)[done + threadIdx.x] = {};
  }
}

struct Alone {
  static constexpr bool kIsAlone = true;
  static constexpr int blocks = 1;

  __device__ void share(const auto& /*counts*/) const { __syncthreads(); }
  __device__ void leave() const {}
  __device__ void await_leaving() const {}

  int warp;
};

struct Members {
  static constexpr bool kIsAlone = false;

  // Calls visit(rank) in one warp for each block.
  template <class Visit>
  __device__ void for_each_block(Visit visit) const {
#pragma unroll 1
    for (int other = warp; other < blocks; other += warps) visit(other);
  }

  int warp;
  int warps;
  int blocks;
  int rank;
};

}  // namespace kvgate::kernels::topk
