// The CUDA runtime, as the tuned kernels use it.
#pragma once

#include <cuda_runtime.h>

namespace kvgate::kernels {

// Throws std::runtime_error, saying what was being done, unless `status` is success.
void check_cuda(cudaError_t status, const char* doing);

int current_gpu();

// Of the current GPU.
int gpu_attribute(cudaDeviceAttr which);

}  // namespace kvgate::kernels
