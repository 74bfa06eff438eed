#pragma once

#include <cuda_runtime.h>

#include <climits>
#include <stdexcept>
#include <string>

#include "common/cuda_error.hpp"
#include "common/portable.hpp"
#include "kvgate/kernel.hpp"

namespace kvgate::kernels {

// Blocks lie along x alone: the other axes end at 65,535.
struct Grid {
  int64_t blocks;
  int threads;
  std::size_t shared_bytes = 0;
};

template <class... Parameters>
void launch_grid(void (*kernel)(Parameters...), Grid grid, void* stream,
                 const Parameters&... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT_MAX) throw Unsupported("the call needs more than 2^31 - 1 blocks");
  kernel<<<static_cast<unsigned>(grid.blocks), grid.threads, grid.shared_bytes,
           static_cast<cudaStream_t>(stream)>>>(arguments...);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw std::runtime_error(std::string("launch failed: ") + describe_error(error));
  }
}

}  // namespace kvgate::kernels
