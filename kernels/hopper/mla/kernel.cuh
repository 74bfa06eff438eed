// The MLA kernel: a loader, chosen by the cache, feeds math that is chosen by the number of
// queries.
#pragma once

#include "hopper/common/device.hpp"
#include "hopper/common/launch.hpp"
#include "hopper/mla/narrow.cuh"
#include "hopper/mla/wide.cuh"

namespace kvgate::kernels::hopper::mla {

template <class Loader, class Math>
__global__ void __launch_bounds__(kThreads, 1) mla_kernel(const __grid_constant__ Params params) {
  constexpr int kAtLaunch = 65536 / kThreads;
  auto& shared = dynamic_shared<typename Math::Shared>();

  // Set up the barriers, which the cluster's other blocks use too.
  allow_dependent_launch();
  if (threadIdx.x == 0) shared.pipeline.init(Loader::kArrivals, params.cluster);
  __syncthreads();
  if (params.cluster > 1) cluster_rendezvous();

  // Each warpgroup takes its role.
  const int warpgroup = warp_index() / kGroupWarps;
  if (warpgroup == 0) {
    set_registers<Math::kLoaderRegisters, kAtLaunch>();
    Loader::run(params, shared.pipeline);
  } else if (warpgroup == 1) {
    set_registers<Math::kScorerRegisters, kAtLaunch>();
    Math::score(params, shared);
  } else {
    set_registers<Math::kSummerRegisters, kAtLaunch>();
    Math::sum(params, shared, warpgroup - 2);
  }

  // Stay while another block may still arrive at a barrier here.
  if (params.cluster > 1) cluster_rendezvous();
}

template <class Loader, class Math>
void launch_math(const Params& params, cudaStream_t stream) {
  static_assert(sizeof(typename Math::Shared) <= kMaxSharedBytes);
  launch(mla_kernel<Loader, Math>,
         {.grid = dim3(params.schedule.workers * params.team),
          .threads = kThreads,
          .shared_bytes = sizeof(typename Math::Shared),
          .stream = stream,
          .cluster = params.cluster},
         params);
}

template <class Element, class Loader>
void launch_loader(const Params& params, cudaStream_t stream) {
  if (params.block_queries == 16)
    return launch_math<Loader, Narrow<Element, Loader, 16>>(params, stream);
  if (params.block_queries == 32)
    return launch_math<Loader, Narrow<Element, Loader, 32>>(params, stream);
  launch_math<Loader, Wide<Element, Loader>>(params, stream);
}

}  // namespace kvgate::kernels::hopper::mla
