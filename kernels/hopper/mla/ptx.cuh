// Instructions that only the MLA kernels use.
#pragma once

#include <cstdint>

#include "ptx/sm90/copy.cuh"

namespace kvgate::kernels::hopper::mla {

// The inverses of load_matrices and load_matrices_transposed.
__device__ inline void store_matrices(uint32_t row_address, uint4 m) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
      "r"(m.x), "r"(m.y), "r"(m.z), "r"(m.w)
      : "memory");
}
__device__ inline void store_matrices_transposed(uint32_t row_address, uint4 m) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
      "r"(m.x), "r"(m.y), "r"(m.z), "r"(m.w)
      : "memory");
}

// Whether barrier.wait(parity) would return at once.
__device__ inline bool has_ended(const Mbarrier& barrier, uint32_t parity) {
  uint32_t ended;
  asm volatile(
      "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, "
      "p; }"
      : "=r"(ended)
      : "r"(barrier.address()), "r"(parity)
      : "memory");
  return ended != 0;
}

// True in one lane of the warp.
__device__ inline bool elect_lane() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

// copy_bulk() by one lane, for a whole warp that agrees on the arguments.
__device__ inline void copy_bulk_once(uint32_t to, const void* from, uint32_t bytes,
                                      Mbarrier& landed, Eviction eviction) {
  if (elect_lane()) copy_bulk(to, from, bytes, landed, eviction);
}

// Without a branch, which would break up a batch of wgmma.
__device__ inline void arrive_if(bool condition, Mbarrier& barrier) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(
          barrier.address()),
      "r"(int{condition})
      : "memory");
}

}  // namespace kvgate::kernels::hopper::mla
