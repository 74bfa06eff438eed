// Which instance of the two attention kernels a call takes. docs/hopper-attention.md describes
// them.
#pragma once

#include "attention/narrow_kernel.cuh"
#include "hopper/attention/tuning.hpp"
#include "hopper/attention/wide_kernel.cuh"

namespace kvgate::kernels::hopper {

template <kvgate_dtype kCache, int kDim, int kQueries>
void launch_for_queries(const Params& params, cudaStream_t stream) {
  if constexpr (has_wide_kernel(kDim) && kCache != KVGATE_E5M2) {
    if (PlainParams::suit(params))
      return launch_narrow<Config<Sm90, kCache, kDim, kQueries, true>>(params, stream);
  }
  launch_narrow<Config<Sm90, kCache, kDim, kQueries>>(params, stream);
}

template <kvgate_dtype kCache, int kDim>
void launch_for_dim(const Params& params, cudaStream_t stream) {
  if constexpr (has_paired_warpgroups(kDim)) {
    if (params.layout.queries() > kWideQueries)
      return launch_wide<WideConfig<kCache, kDim, 2>>(params, stream);
  }
  if constexpr (has_wide_kernel(kDim)) {
    if (params.layout.wide) return launch_wide<WideConfig<kCache, kDim>>(params, stream);
  }
  if constexpr (has_double_warps(kCache, kDim)) {
    if (params.layout.warp_queries == 16)
      return launch_for_queries<kCache, kDim, 16>(params, stream);
  }
  launch_for_queries<kCache, kDim, 8>(params, stream);
}

template <kvgate_dtype kCache>
void launch_for_cache(const Params& params, cudaStream_t stream) {
  with_head_dim(params.args.qk_dim,
                [&](auto dim) { launch_for_dim<kCache, dim.value>(params, stream); });
}

}  // namespace kvgate::kernels::hopper
