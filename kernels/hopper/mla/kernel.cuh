// The MLA kernel: a loader, chosen by the cache, feeds math that is chosen by the number of
// queries.
#pragma once

#include "hopper/common/device.hpp"
#include "hopper/common/launch.hpp"
#include "hopper/mla/transposed.cuh"
#include "hopper/mla/wide.cuh"

namespace kvgate::kernels::hopper::mla {

// Finding the first key takes a chain of loads. Starting them all now leaves one miss in the chain.
template <class Loader>
__device__ void warm_up(const Params& params) {
  const AttentionArgs& args = params.args;
  if (threadIdx.x == 1 * kWarpSize) prefetch_to_l2(params.schedule.pieces + first_piece(params));
  if (threadIdx.x == 2 * kWarpSize && Loader::kLoading == Loading::groups)
    prefetch_tensor_map(params.cache_map);
  if (threadIdx.x == 3 * kWarpSize) {
    prefetch_to_l2(params.schedule.finished_blocks);
    prefetch_to_l2(params.schedule.split_rows +
                   min(static_cast<int>(blockIdx.x), params.schedule.shape.rows - 1));
  }
  if (params.tune.warm == 0) return;
  constexpr int kSectorEntries = 8;
  const int64_t entry =
      (int64_t{kThreads<Loader> - 1 - threadIdx.x} * gridDim.x + blockIdx.x) * kSectorEntries;
  if (entry < params.list_entries)
    prefetch_to_l2((args.sparse ? args.slots.data : args.table.pages) + entry);
}

__device__ inline MergeSummary merge_summary(const Params& params) {
  return params.merges ? *params.schedule.summary : MergeSummary{};
}

template <class Loader, class Math>
__global__ void __launch_bounds__(kThreads<Loader>, 1)
    mla_kernel(const __grid_constant__ Params params) {
  constexpr int kAtLaunch = kLaunchRegisters<Loader>;
  auto& shared = dynamic_shared<typename Math::Shared>();

  // Set up the barriers, which the cluster's other blocks use too.
  allow_dependent_launch();
  warm_up<Loader>(params);
  if (threadIdx.x == 0)
    shared.pipeline.init(kGathers<Loader> ? kWarpgroupSize : kSummerWarps, params.cluster);
  __syncthreads();
  if (params.cluster > 1) cluster_rendezvous();

  // Each warpgroup takes its role.
  const int warpgroup = warp_index() / kGroupWarps;
  if (warpgroup < kSummers) {
    set_registers<Math::kSummerRegisters, kAtLaunch>();
    const MergeSummary summary = merge_summary(params);
    Math::sum(params, shared, warpgroup);
    const MergedOutput<const Params&> output{params};
    GridMerge<kSummerThreads, kMergeBarriers>::merge(params.schedule, summary, output,
                                                     static_cast<int>(threadIdx.x));
  } else if (!kGathers<Loader> || warpgroup == kSummers) {
    set_registers<Math::kScorerRegisters, kAtLaunch>();
    Math::score(params, shared);
    if (warp_in_group() == 0)
      GridMerge<kSummerThreads, kMergeBarriers>::keep_gate(params.schedule, merge_summary(params));
  } else if constexpr (kGathers<Loader>) {
    set_registers<Math::kLoaderRegisters, kAtLaunch>();
    Loader::run(params, shared.pipeline);
  }

  // Stay while another block may still arrive at a barrier here.
  if (params.cluster > 1) cluster_rendezvous();
}

template <class Loader, class Math>
void launch_math(const Params& params, cudaStream_t stream) {
  static_assert(sizeof(typename Math::Shared) <= kMaxSharedBytes);
  launch(mla_kernel<Loader, Math>,
         {.grid = dim3(params.schedule.workers * params.team),
          .threads = kThreads<Loader>,
          .shared_bytes = sizeof(typename Math::Shared),
          .stream = stream,
          .cluster = params.cluster,
          .cooperative = params.merges && params.tune.fuse == 1},
         params);
}

template <class Element, class Loader>
void launch_loader(const Params& params, cudaStream_t stream) {
  if (params.block_queries == 16)
    return launch_math<Loader, Transposed<Element, Loader, 16>>(params, stream);
  if (params.block_queries == 32)
    return launch_math<Loader, Transposed<Element, Loader, 32>>(params, stream);
  if constexpr (Loader::kLoading == Loading::keys) {
    launch_math<Loader, Transposed<Element, Loader, kWideQueries>>(params, stream);
  } else {
    launch_math<Loader, Wide<Element, Loader>>(params, stream);
  }
}

}  // namespace kvgate::kernels::hopper::mla
