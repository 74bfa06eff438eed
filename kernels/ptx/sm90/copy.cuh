// Copies from global to shared memory by the copy engine. Destinations are shared addresses.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "ptx/sm80/copy.cuh"
#include "ptx/sm90/barrier.cuh"

namespace kvgate::kernels {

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

// The address and the size are multiples of 16.
__device__ inline void prefetch_bulk(const void* from, uint32_t bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

__device__ inline void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

}  // namespace kvgate::kernels
