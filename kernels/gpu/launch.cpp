#include "gpu/launch.hpp"

namespace kvgate::kernels {
namespace {

// These attributes belong to the current device, and setting one costs less than remembering it.
void opt_in(const void* kernel, const Launch& how) {
  check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  static_cast<int>(how.shared_bytes)),
             "asking for shared memory");
  if (how.cluster <= kPortableCluster) return;
  check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
             "asking for a large cluster");
}

}  // namespace

cudaLaunchConfig_t configure(const void* kernel, const Launch& how, LaunchAttributes& attributes) {
  opt_in(kernel, how);
  cudaLaunchConfig_t config{.gridDim = how.grid,
                            .blockDim = dim3(how.threads),
                            .dynamicSmemBytes = how.shared_bytes,
                            .stream = how.stream,
                            .attrs = attributes.data(),
                            .numAttrs = 0};
  if (how.cluster > 1) {
    auto& attribute = attributes.at(config.numAttrs++);
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {static_cast<unsigned>(how.cluster), 1, 1};
  }
  if (how.dependent) {
    auto& attribute = attributes.at(config.numAttrs++);
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  if (how.cooperative) {
    auto& attribute = attributes.at(config.numAttrs++);
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
  }
  return config;
}

}  // namespace kvgate::kernels
