// Which attention kernels Hopper has, and the choice among them.
#pragma once

#include <cuda_runtime.h>

#include "attention/params.hpp"

namespace kvgate::kernels::hopper {

// Whether the narrow kernel is built for 16 queries a warp, as well as for 8.
constexpr bool has_double_warps(kvgate_dtype cache, int dim) {
  return attention::has_wide_kernel(dim) && (attention::element_bytes(cache) == 1 || dim == 64);
}

// The wide kernel's tiles are at most 32 KiB in a 16-bit type.
inline constexpr int kWideBlocksPerSm = 2;
constexpr int wide_tile_keys(int dim) { return dim <= 128 ? 8192 / dim : 32; }

// Whether it is also built for two warpgroups in a block.
constexpr bool has_paired_warpgroups(int dim) { return dim == 128; }

attention::BlockLayout choose_layout(const AttentionArgs& args, attention::Pass pass);

// Throws Unsupported for arguments that have no kernel.
attention::Tuning tune_attention(const AttentionArgs& args, attention::Pass pass);

// Each type of cache has a source file of its own, so that they compile side by side.
template <kvgate_dtype kCache>
void launch_for_cache(const attention::Params& params, cudaStream_t stream);

}  // namespace kvgate::kernels::hopper
