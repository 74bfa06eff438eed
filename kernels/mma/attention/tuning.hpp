// Which attention kernels there are, and the choice among them.
#pragma once

#include <cuda_runtime.h>

#include "attention/params.hpp"
#include "mma/gpu.hpp"

namespace kvgate::kernels::mma::paged_attention {

using namespace attention;

// The wide kernel's block has a warp for every 16 queries. A tile of K and V is 16 KiB, unless each
// warp would then copy under 8 keys, or hold the scores of over 64.
inline constexpr int kWideWarps = kWideQueries / 16;
inline constexpr int kWideBlocksPerSm = 2;
constexpr int wide_tile_keys(int row_bytes) { return row_bytes <= 128 ? 64 : 32; }
constexpr int wide_shared_bytes(int row_bytes) {
  return kStages * 2 * wide_tile_keys(row_bytes) * row_bytes;
}

// Throws Unsupported for arguments that have no kernel.
Tuning tune(const AttentionArgs& args, const Gpu& gpu);

// Each type of cache has a source file of its own, so that they compile side by side.
template <kvgate_dtype kCache>
void launch_for_cache(const Params& params, cudaStream_t stream);

}  // namespace kvgate::kernels::mma::paged_attention
