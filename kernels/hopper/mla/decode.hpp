// MLA decode on Hopper, dense or sparse, for an engine to call. docs/hopper-mla.md describes it.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "common/attention.hpp"

namespace kvgate::kernels::hopper::mla {

struct Decode {
  AttentionArgs args;
  bool persistent = true;     // Otherwise each split of each request has blocks of its own.
  void* workspace = nullptr;  // Aligned to 256 bytes; its contents do not matter before plan().
  cudaStream_t stream = nullptr;
};

// From shapes alone. Throws Unsupported, with the reason, if there is no kernel for them.
std::size_t workspace_bytes(const Decode& decode);

// Queues a kernel that reads the lengths and writes a schedule to the workspace. One plan serves
// every run with the same shapes, lengths and q_indptr, such as a model's layers.
void plan(const Decode& decode);

// Queues the attention and, if rows may be split, the merge. Like plan(), it can be captured.
void run(const Decode& decode);

}  // namespace kvgate::kernels::hopper::mla
