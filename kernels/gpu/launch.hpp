// Launches a kernel with large shared memory. Clusters and dependent launch need sm_90.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstddef>

#include "gpu/runtime.hpp"

namespace kvgate::kernels {

inline constexpr int kPortableCluster = 8;

struct Launch {
  dim3 grid;
  int threads = 0;
  std::size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
  int cluster = 1;           // Blocks per cluster, along x. At most 16.
  bool dependent = false;    // May start early; the kernel must call wait_for_prior_kernel().
  bool cooperative = false;  // All blocks run at once, so they may wait for each other.
};

using LaunchAttributes = std::array<cudaLaunchAttribute, 3>;

// Sets what the kernel must opt in to. The result points into `attributes`.
cudaLaunchConfig_t configure(const void* kernel, const Launch& how, LaunchAttributes& attributes);

// Throws if the launch fails. May be captured in a graph.
template <class... Arguments>
void launch(void (*kernel)(Arguments...), const Launch& how, Arguments... arguments) {
  LaunchAttributes attributes{};
  const auto config = configure(reinterpret_cast<const void*>(kernel), how, attributes);
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

}  // namespace kvgate::kernels
