#include "hopper/common/device.hpp"

#include <stdexcept>
#include <string>

#include "kvgate/kernel.hpp"

namespace kvgate::kernels::hopper {
namespace {

int attribute(cudaDeviceAttr which) {
  int device = 0;
  int value = 0;
  check_cuda(cudaGetDevice(&device), "finding the current GPU");
  check_cuda(cudaDeviceGetAttribute(&value, which, device), "reading an attribute of the GPU");
  return value;
}

}  // namespace

void check_cuda(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string(doing) + ": " + cudaGetErrorString(status));
}

void require_hopper() {
  const int major = attribute(cudaDevAttrComputeCapabilityMajor);
  const int minor = attribute(cudaDevAttrComputeCapabilityMinor);
  if (major == 9 && minor == 0) return;
  throw Unsupported("needs a GPU of compute capability 9.0, not " + std::to_string(major) + "." +
                    std::to_string(minor));
}

int sm_count() { return attribute(cudaDevAttrMultiProcessorCount); }

}  // namespace kvgate::kernels::hopper
