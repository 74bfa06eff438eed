// Copies and barriers between the blocks of a cluster.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "ptx/sm90/barrier.cuh"
#include "ptx/sm90/copy.cuh"

namespace kvgate::kernels {

// A barrier for every thread of the cluster, in two halves or whole. It orders no memory but what
// fence_mbarrier_init() covers.
__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
__device__ inline void cluster_rendezvous() {
  cluster_arrive();
  cluster_wait();
}

// Every thread of the cluster. It publishes only what each wrote to its own block's shared memory,
// and so need not wait for stores to reach L2. Before CUDA 12.8 there is only the fence that does.
__device__ inline void sync_cluster_shared() {
#if CUDART_VERSION >= 12080
  asm volatile(
      "fence.release.sync_restrict::shared::cta.cluster;"
      "barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::
          : "memory");
#else
  asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait;" ::: "memory");
#endif
}

// From this block's shared memory to that of the block of this rank, where `to` and `landed` lie as
// they do here.
__device__ inline void copy_to_block(void* to, const void* from, uint32_t bytes, Mbarrier& landed,
                                     int rank) {
  asm volatile(
      "{ .reg .b32 there, barrier; mapa.shared::cluster.u32 there, %0, %4;"
      "  mapa.shared::cluster.u32 barrier, %3, %4;"
      "  cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
      "  [there], [%1], %2, [barrier]; }" ::"r"(shared_address(to)),
      "r"(shared_address(from)), "r"(bytes), "r"(landed.address()), "r"(rank)
      : "memory");
}

// Arrives at the same barrier in the cluster's block of this rank.
__device__ inline void arrive_in_block(Mbarrier& barrier, int rank) {
  asm volatile(
      "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
      "  mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier.address()),
      "r"(rank)
      : "memory");
}

// copy_box for five axes, into the same place in each of the cluster's `blocks`.
__device__ inline void copy_box_to_cluster(uint32_t to, const CUtensorMap& map, const int (&at)[5],
                                           Mbarrier& landed, int blocks, Eviction eviction) {
#define KVGATE_COPY_BOX(multicast, mask)                                                      \
  asm volatile(                                                                               \
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes" multicast \
      ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5, %6}], [%7], " mask "%9;" ::"r"(to),        \
      "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]),                  \
      "r"(landed.address()), "h"(static_cast<uint16_t>((1 << blocks) - 1)),                   \
      "l"(static_cast<uint64_t>(eviction))                                                    \
      : "memory")
  if (blocks == 1) {
    KVGATE_COPY_BOX("", "");
  } else {
    KVGATE_COPY_BOX(".multicast::cluster", "%8, ");
  }
#undef KVGATE_COPY_BOX
}

}  // namespace kvgate::kernels
