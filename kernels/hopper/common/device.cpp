#include "hopper/common/device.hpp"

#include <string>

#include "kvgate/kernel.hpp"

namespace kvgate::kernels::hopper {

void require_hopper() {
  const int major = gpu_attribute(cudaDevAttrComputeCapabilityMajor);
  const int minor = gpu_attribute(cudaDevAttrComputeCapabilityMinor);
  if (major == 9 && minor == 0) return;
  throw Unsupported("needs a GPU of compute capability 9.0, not " + std::to_string(major) + "." +
                    std::to_string(minor));
}

int sm_count() { return gpu_attribute(cudaDevAttrMultiProcessorCount); }

}  // namespace kvgate::kernels::hopper
