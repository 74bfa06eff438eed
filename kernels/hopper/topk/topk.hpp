// Top-k for Hopper, as an engine calls it. It needs no plan and no workspace.
#pragma once

#include <cuda_runtime.h>

#include "common/topk.hpp"

namespace kvgate::kernels::hopper {

// From shapes alone. Throws Unsupported, with the reason, for arguments that have no kernel.
void require_topk_support(const TopkArgs& args);

// Queues the work on `stream`, for the current GPU. Positions come out in ascending order and the
// earliest of equal scores wins, so a row's result depends on that row alone.
void run_topk(const TopkArgs& args, cudaStream_t stream);

}  // namespace kvgate::kernels::hopper
