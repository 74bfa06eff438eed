#pragma once

#include <cuda_runtime.h>

#include <string>

namespace kvgate::kernels {

// CUDA's words, and the remedy if the current GPU's architecture was not built.
inline std::string describe_error(cudaError_t error) {
  std::string text = cudaGetErrorString(error);
  if (error != cudaErrorNoKernelImageForDevice && error != cudaErrorUnsupportedPtxVersion)
    return text;
  int device = 0, major = 0, minor = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
  return text +
         "; build kvgate with -DKVGATE_CUDA_ARCHITECTURES=" + std::to_string(10 * major + minor);
}

}  // namespace kvgate::kernels
