// What the MLA kernel is launched with.
#pragma once

#include <cuda_runtime.h>

#include "gpu/widening.hpp"
#include "mma/mla/shape.hpp"
#include "split/divisor.hpp"
#include "split/schedule.hpp"
#include "split/token_runs.hpp"

namespace kvgate::kernels::mma::mla {

// A row of the schedule is a request, or one query token of it if sparse, or a run if ragged. Its
// queries are its tokens' heads, and a worker is a team of blocks that each take up to
// `block_queries` of them.
struct Params {
  AttentionArgs args;  // Its q_tokens are those of a run, if there are runs.
  Schedule schedule;
  Keys keys;
  int block_queries;
  Divisor team, heads, tokens, page_size, extra_page_size;
  Divisor entry_keys;  // For which one entry of a table or a list stands.
  Widening widening;   // Of an FP8 cache, to the type of the output.
  TokenRun* runs;      // Null if the batch is not ragged, or has a tree mask.
  std::size_t workspace_bytes;
};

// Throws Unsupported for arguments that have no kernel. With a null workspace, only sizes are set.
Params make_params(const AttentionArgs& args, const Gpu& gpu, void* workspace);

// Each has a source file of its own, so that they compile side by side.
void launch_plain_16bit(const Params& params, cudaStream_t stream);
void launch_plain_fp8(const Params& params, cudaStream_t stream);
void launch_packed(const Params& params, cudaStream_t stream);

}  // namespace kvgate::kernels::mma::mla
