// Which instance of the two attention kernels a call takes. docs/hopper-attention.md describes
// them.
#pragma once

#include "attention/narrow_kernel.cuh"
#include "hopper/attention/tuning.hpp"
#include "hopper/attention/wide_kernel.cuh"

namespace kvgate::kernels::hopper {

template <kvgate_dtype kCache, int kDim>
void launch_for_dim(const Params& params, cudaStream_t stream) {
  if (params.layout.wide) return launch_wide<WideConfig<kCache, kDim>>(params, stream);
  if constexpr (has_double_warps(kCache, kDim)) {
    if (params.layout.warp_queries == 16)
      return launch_narrow<Config<Sm90, kCache, kDim, 16>>(params, stream);
  }
  launch_narrow<Config<Sm90, kCache, kDim, 8>>(params, stream);
}

template <kvgate_dtype kCache>
void launch_for_cache(const Params& params, cudaStream_t stream) {
  switch (params.args.qk_dim) {
    case 64:
      return launch_for_dim<kCache, 64>(params, stream);
    case 128:
      return launch_for_dim<kCache, 128>(params, stream);
    default:
      return launch_for_dim<kCache, 256>(params, stream);
  }
}

}  // namespace kvgate::kernels::hopper
