// Barriers and fences: within a block, and between dependent launches.
#pragma once

#include <cstdint>

#include "gpu/warp.cuh"
#include "ptx/sm80/barrier.cuh"
#include "ptx/sm80/shared_memory.cuh"

namespace kvgate::kernels {

// A barrier in shared memory whose phase ends when its arrivals and its expected bytes are all in.
class Mbarrier {
 public:
  // One thread initialises, then calls fence_mbarrier_init() before the block synchronises.
  __device__ void init(uint32_t arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  // Arrives, and makes the phase also wait for `bytes` of bulk or tensor copies.
  __device__ void arrive_expecting(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }
  // Arrives once this thread's earlier copy_async calls have landed.
  __device__ void arrive_after_async_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address())
                 : "memory");
  }
  // Waits for the end of the phase with this parity; on a new barrier, parity 1 has already ended.
  // A wait that lasts for seconds is a bug, and traps so that it cannot hang the GPU.
  __device__ void wait(uint32_t parity) {
    if (try_wait(parity)) return;
    constexpr long long kPatienceCycles = 1LL << 33;
    const long long start = clock64();
    while (!try_wait(parity)) {
      if (clock64() - start > kPatienceCycles) __trap();
    }
  }
  __device__ uint32_t address() const { return shared_address(&state_); }

 private:
  __device__ bool try_wait(uint32_t parity) {
    uint32_t ended;
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
        "  selp.u32 %0, 1, 0, p; }"
        : "=r"(ended)
        : "r"(address()), "r"(parity)
        : "memory");
    return ended != 0;
  }

  uint64_t state_;
};

// A place in a ring of stages, and the parity of the lap that it is on.
template <int kStages>
struct RingPosition {
  __device__ void advance() {
    if (++stage == kStages) {
      stage = 0;
      parity ^= 1;
    }
  }

  int stage = 0;
  uint32_t parity = 0;
};

__device__ inline void fence_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Orders this thread's ordinary accesses to shared memory with those of wgmma and the copy engine.
__device__ inline void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Programmatic dependent launch: the next kernel may start once every block has allowed it, and
// must wait before it touches anything that this one reads or writes.
__device__ inline void allow_dependent_launch() {
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
}
__device__ inline void wait_for_prior_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

}  // namespace kvgate::kernels
