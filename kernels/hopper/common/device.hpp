// The GPU that the kernels run on.
#pragma once

#include "gpu/runtime.hpp"

namespace kvgate::kernels::hopper {

// The most dynamic shared memory that one block can have.
inline constexpr int kMaxSharedBytes = 227 * 1024;

// What an H100's memory gives a kernel that reads shuffled pages.
inline constexpr float kBusBytesPerUs = 2.97e6f;

// Throws Unsupported unless the current GPU has compute capability 9.0.
void require_hopper();

// The current GPU's multiprocessors.
int sm_count();

// How many of them a kernel that is bound by memory should use. The last few add no bandwidth, and
// without them the usual batches divide evenly.
inline int streaming_sm_count() {
  const int all = sm_count();
  return all >= 64 ? all / 8 * 8 : all;
}

}  // namespace kvgate::kernels::hopper
