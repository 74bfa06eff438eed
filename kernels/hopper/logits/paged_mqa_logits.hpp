// The indexer's logits for Hopper, as an engine calls them. Everything is queued on `stream`, for
// the current GPU; nothing waits for the device or allocates.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "common/logits.hpp"

namespace kvgate::kernels::hopper {

// From shapes alone. Throws Unsupported, with the reason, for arguments that have no kernel.
std::size_t paged_mqa_logits_workspace_bytes(const LogitsArgs& args);

// Shares out the work. Needed again whenever the lengths change, but not for each layer.
void plan_paged_mqa_logits(const LogitsArgs& args, void* workspace, cudaStream_t stream);

// Writes each row up to its length, and nothing past it.
void run_paged_mqa_logits(const LogitsArgs& args, void* workspace, cudaStream_t stream);

}  // namespace kvgate::kernels::hopper
