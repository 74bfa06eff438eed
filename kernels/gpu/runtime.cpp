#include "gpu/runtime.hpp"

#include <stdexcept>
#include <string>

#include "common/cuda_error.hpp"

namespace kvgate::kernels {

void check_cuda(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string(doing) + ": " + describe_error(status));
}

int current_gpu() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "finding the current GPU");
  return device;
}

int gpu_attribute(cudaDeviceAttr which) {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, which, current_gpu()),
             "reading an attribute of the GPU");
  return value;
}

}  // namespace kvgate::kernels
