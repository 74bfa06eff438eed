// The GPU that the kernels run on.
#pragma once

#include <cuda_runtime.h>

namespace kvgate::kernels::hopper {

// The most dynamic shared memory that one block can have.
inline constexpr int kMaxSharedBytes = 227 * 1024;

// Throws std::runtime_error, saying what was being done, unless `status` is success.
void check_cuda(cudaError_t status, const char* doing);

// Throws Unsupported unless the current GPU has compute capability 9.0.
void require_hopper();

// The current GPU's multiprocessors.
int sm_count();

}  // namespace kvgate::kernels::hopper
