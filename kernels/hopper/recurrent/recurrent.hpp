// The delta rule and Mamba-2 for Hopper, as an engine calls them. They need no plan and no
// workspace.
#pragma once

#include <cuda_runtime.h>

#include "common/recurrent/delta_rule.hpp"
#include "common/recurrent/ssm.hpp"

namespace kvgate::kernels::hopper {

// Throws Unsupported, with the reason, for shapes and alignments that have no kernel.
void require_recurrent_support(const recurrent::DeltaRule& args);
void require_recurrent_support(const recurrent::Ssm& args);

// Queues the work on `stream`, for the current GPU. A request's result depends on that request
// alone.
void run_recurrent(const recurrent::DeltaRule& args, cudaStream_t stream);
void run_recurrent(const recurrent::Ssm& args, cudaStream_t stream);

}  // namespace kvgate::kernels::hopper
