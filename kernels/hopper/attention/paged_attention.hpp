// Paged attention for Hopper, as an engine calls it. Everything is queued on `stream`, for the
// current GPU; nothing waits for the device or allocates.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "common/attention.hpp"

namespace kvgate::kernels::hopper {

// From shapes alone. Throws Unsupported, with the reason, for arguments that have no kernel.
std::size_t paged_attention_workspace_bytes(const AttentionArgs& args);

// Shares out the work. Needed again whenever the lengths change, but not for each layer.
void plan_paged_attention(const AttentionArgs& args, void* workspace, cudaStream_t stream);

// Runs that share a workspace must not overlap.
void run_paged_attention(const AttentionArgs& args, void* workspace, cudaStream_t stream);

}  // namespace kvgate::kernels::hopper
