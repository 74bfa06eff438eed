// Barriers within a block, and counters by which blocks wait for each other.
#pragma once

#include <cstdint>

namespace kvgate::kernels {

// Barriers among some of a block's warps. Id 0 is that of __syncthreads().
__device__ inline void named_barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// A named barrier that also tells whether the condition holds in any of its threads.
__device__ inline bool named_barrier_any(int id, int threads, bool condition) {
  uint32_t any;
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %3, 0; bar.red.or.pred p, %1, %2, p; selp.u32 %0, 1, 0, p; }"
      : "=r"(any)
      : "r"(id), "r"(threads), "r"(int{condition})
      : "memory");
  return any != 0;
}

// The same, for warps that come to it from different places in the code. `bar` forbids that.
__device__ inline bool unaligned_barrier_any(int id, int threads, bool condition) {
  uint32_t any;
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %3, 0;"
      "barrier.red.or.pred p, %1, %2, p; selp.u32 %0, 1, 0, p; }"
      : "=r"(any)
      : "r"(id), "r"(threads), "r"(int{condition})
      : "memory");
  return any != 0;
}

// With a computed id a block would reserve all 16 barriers, and a multiprocessor has enough for
// only four such blocks.
template <int kId>
__device__ void named_barrier_sync(int threads) {
  asm volatile("bar.sync %0, %1;" ::"n"(kId), "r"(threads) : "memory");
}

// Adds one to a counter, which wraps to zero after `last`, and returns what it held. The caller's
// earlier writes are published, and it sees those of the callers before it.
__device__ inline uint32_t count_arrival(uint32_t* counter, uint32_t last) {
  uint32_t before;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(last)
               : "memory");
  return before;
}

__device__ inline uint32_t load_acquire(const uint32_t* counter) {
  uint32_t count;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}

}  // namespace kvgate::kernels
