// Asynchronous copies from global to shared memory. Destinations are shared addresses.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "hopper/common/barrier.cuh"

namespace kvgate::kernels::hopper {

// L2 policies. A cache that is read once should not push out what will be read again.
enum class Eviction : uint64_t {
  normal = 0x1000000000000000,
  first = 0x12F0000000000000,
};

// 16 bytes by this thread; if not `valid`, zeros are written and nothing is read.
__device__ inline void copy_async(uint32_t to, const void* from, bool valid = true) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(valid ? 16 : 0)
               : "memory");
}
// The same for data that is read once.
__device__ inline void stream_async(uint32_t to, const void* from, bool valid) {
  asm volatile(
      "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(to),
      "l"(from), "r"(valid ? 16 : 0), "l"(static_cast<uint64_t>(Eviction::first))
      : "memory");
}
// copy_async for 4 bytes.
__device__ inline void copy_word_async(uint32_t to, const void* from, bool valid = true) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
               "r"(valid ? 4 : 0)
               : "memory");
}
__device__ inline void commit_async_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}
// Waits until at most kPending of this thread's latest groups are still in flight.
template <int kPending>
__device__ void wait_async_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Contiguous bytes by the copy engine. Both addresses and the size are multiples of 16.
__device__ inline void copy_bulk(uint32_t to, const void* from, uint32_t bytes, Mbarrier& landed,
                                 Eviction eviction = Eviction::first) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(landed.address()), "l"(static_cast<uint64_t>(eviction))
      : "memory");
}

// One box of a tensor map, which must be a __grid_constant__ parameter. Coordinates are innermost
// first. What lies outside the tensor arrives as zeros and counts towards the barrier's bytes.
__device__ inline void copy_box(uint32_t to, const CUtensorMap& map, int3 at, Mbarrier& landed,
                                Eviction eviction = Eviction::first) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(landed.address()),
      "l"(static_cast<uint64_t>(eviction))
      : "memory");
}
__device__ inline void copy_box(uint32_t to, const CUtensorMap& map, int4 at, Mbarrier& landed,
                                Eviction eviction = Eviction::first) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(landed.address()),
      "l"(static_cast<uint64_t>(eviction))
      : "memory");
}

__device__ inline void prefetch_to_l2(const void* line) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

// The grid pulls the start of a page table into L2, a sector a thread. Each block is still waiting
// to learn which entries it needs, and would otherwise make a second trip to memory for them.
__device__ inline void prefetch_table(const int32_t* table, int64_t entries) {
  constexpr int kSectorEntries = 8;
  const uint32_t thread = (threadIdx.x * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  if (thread * kSectorEntries < entries) prefetch_to_l2(table + thread * kSectorEntries);
}

__device__ inline void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

}  // namespace kvgate::kernels::hopper
