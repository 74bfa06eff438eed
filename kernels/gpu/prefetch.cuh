// A head start for the page table.
#pragma once

#include <cstdint>

#include "ptx/sm80/copy.cuh"

namespace kvgate::kernels {

// The grid pulls the start of a page table into L2, a sector a thread. Each block is still waiting
// to learn which entries it needs, and would otherwise make a second trip to memory for them.
// This must come before the load of the block's piece, or the compiler waits for that first.
__device__ inline void prefetch_table(const int32_t* table, int64_t entries) {
  constexpr int kSectorEntries = 8;
  const uint32_t thread = (threadIdx.x * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  if (thread * kSectorEntries < entries) prefetch_to_l2(table + thread * kSectorEntries);
}

}  // namespace kvgate::kernels
