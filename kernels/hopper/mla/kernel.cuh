// The MLA kernel: a loader, chosen by the cache, feeds math that is chosen by the number of
// queries.
#pragma once

#include "gpu/launch.hpp"
#include "hopper/common/device.hpp"
#include "hopper/mla/transposed.cuh"
#include "hopper/mla/wide.cuh"
#include "split/pieces.cuh"

namespace kvgate::kernels::hopper::mla {

// Starts the misses that would otherwise follow one another.
template <class Loader>
__device__ void warm_up(const Params& params) {
  if (threadIdx.x >= kSummerThreads) return;  // One of these sets up the barriers meanwhile.
  prefetch_opening(params.opening, blockIdx.x);
  if (threadIdx.x == 7 * kWarpSize) {
    const int first = static_cast<int>(blockIdx.x) * params.query_share;
    if (first < params.query_bytes)
      prefetch_bulk(params.queries + first, min(params.query_share, params.query_bytes - first));
  }
  if (threadIdx.x == 4 * kWarpSize && params.cache_scale != nullptr)
    prefetch_to_l2(params.cache_scale);
  if (threadIdx.x == 2 * kWarpSize && !kHasWarps<Loader>) prefetch_tensor_map(params.cache_map);
}

// The same for the merge, which no load of the cache should wait for.
__device__ inline void warm_up_merge(const Params& params) {
  const Schedule& schedule = params.schedule;
  if (threadIdx.x != kMathThreads - 1 || params.merging != Merging::in_grid) return;
  prefetch_to_l2(schedule.summary);
  prefetch_to_l2(schedule.finished_blocks);
  prefetch_to_l2(schedule.split_rows + min(static_cast<int>(blockIdx.x), schedule.shape.rows - 1));
}

__device__ inline MergeSummary grid_summary(const Params& params) {
  return params.merging == Merging::in_grid ? *params.schedule.summary : MergeSummary{};
}

template <class Loader, class Math>
__global__ void __launch_bounds__(kThreads<Loader>, 1)
    mla_kernel(const __grid_constant__ Params params) {
  constexpr int kAtLaunch = kLaunchRegisters<Loader>;
  auto& shared = dynamic_shared<typename Math::Shared>();
  const bool in_cluster = Math::kMergesInCluster && params.merging == Merging::in_cluster;

  // Set up the barriers, which the other blocks of a cluster use too. Blocks that only merge
  // together wait for that after their work.
  allow_dependent_launch();
  warm_up<Loader>(params);
  if (threadIdx.x == kSummerThreads) {
    if constexpr (Math::kMergesInCluster) shared.cluster.init();
    shared.pipeline.init(Loader::kArrivals, params.sharers);
  }
  __syncthreads();
  if (params.cluster > 1) cluster_arrive();
  if (params.sharers > 1) cluster_wait();

  // Each warpgroup takes its role, and then its part in the merge.
  const int warpgroup = warp_index() / kGroupWarps;
  if (warpgroup < kSummers) {
    set_registers<Math::kSummerRegisters, kAtLaunch>();
    const Piece piece = in_cluster ? params.opening.pieces[blockIdx.x] : Piece{};
    Math::sum(params, shared, warpgroup);
    shared.pipeline.merge.arrive();
    const MergedOutput<const Params&> output{params};
    const int thread = static_cast<int>(threadIdx.x);
    shared.pipeline.merge.merge(params.schedule, grid_summary(params), output, thread,
                                shared.pipeline.template reused_as<SummersMerge::Scratch>());
    if constexpr (Math::kMergesInCluster) {
      if (in_cluster) {
        cluster_wait();
        shared.cluster.merge(params.schedule, params.cluster, piece, Math::partials(shared), output,
                             thread);
        return cluster_wait();
      }
    }
  } else if (!kHasWarps<Loader> || warpgroup == kSummers) {
    set_registers<Math::kScorerRegisters, kAtLaunch>();
    warm_up_merge(params);
    Math::score(params, shared);
    if (warp_index() == kSummerWarps)
      shared.pipeline.merge.keep_gate(params.schedule, grid_summary(params));
    if (in_cluster) cluster_wait();
  } else if constexpr (kHasWarps<Loader>) {
    set_registers<Math::kLoaderRegisters, kAtLaunch>();
    Loader::load(params, shared.pipeline);
    if (in_cluster) cluster_wait();
  }

  // Stay while another block may still reach into this one's shared memory.
  if (params.cluster > 1) cluster_rendezvous();
}

template <class Loader, class Math>
void launch_math(const Params& params, cudaStream_t stream) {
  static_assert(sizeof(typename Math::Shared) <= kMaxSharedBytes);
  launch(mla_kernel<Loader, Math>,
         {.grid = dim3(params.schedule.workers * params.by_team.value()),
          .threads = kThreads<Loader>,
          .shared_bytes = sizeof(typename Math::Shared),
          .stream = stream,
          .cluster = params.cluster,
          .cooperative = params.merging == Merging::in_grid},
         params);
}

template <class Element, class Loader>
void launch_loader(const Params& params, cudaStream_t stream) {
  if (params.block_queries == kFewestQueries) {
    launch_math<Loader, Transposed<Element, Loader, kFewestQueries>>(params, stream);
  } else if (params.block_queries == 32) {
    launch_math<Loader, Transposed<Element, Loader, 32>>(params, stream);
  } else if constexpr (Loader::kLoading == Loading::keys) {
    launch_math<Loader, Transposed<Element, Loader, kWideQueries>>(params, stream);
  } else if constexpr (Loader::kLoading == Loading::groups || kHasWideChunks) {
    launch_math<Loader, Wide<Element, Loader>>(params, stream);
  }
}

}  // namespace kvgate::kernels::hopper::mla
