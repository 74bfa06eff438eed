// Launches a kernel with large shared memory. Clusters and dependent launch need sm_90.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

namespace kvgate::kernels {

struct Launch {
  dim3 grid;
  int threads = 0;
  std::size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
  int cluster = 1;           // Blocks per cluster, along x. At most 16.
  bool dependent = false;    // May start early; the kernel must call wait_for_prior_kernel().
  bool cooperative = false;  // All blocks run at once, so they may wait for each other.
};

void launch_untyped(const void* kernel, const Launch& how, void** arguments);

// Throws if the launch fails. May be captured in a graph.
template <class... Arguments>
void launch(void (*kernel)(Arguments...), const Launch& how, Arguments... arguments) {
  void* addresses[] = {&arguments...};
  launch_untyped(reinterpret_cast<const void*>(kernel), how, addresses);
}

}  // namespace kvgate::kernels
