// What the portable CUDA kernels have in common.
#pragma once

#include "common/device_guard.hpp"
#include "common/features.hpp"
#include "common/launch.cuh"

namespace kvgate::kernels::cuda {

inline constexpr int warp_lanes = 32;
inline constexpr int block_warps = 4;
inline constexpr int block_threads = block_warps * warp_lanes;
inline constexpr unsigned whole_warp = 0xffffffff;

template <class Kernel>
bool add(const char* op, const char* features, const char* declaration) {
  return add_kernel<Kernel>({"cuda", op, KVGATE_CUDA, features, declaration});
}

// Launches on the call's stream, with the tensors' device current.
template <class Args, class... Rest>
void launch(void (*kernel)(Args, Rest...), Grid grid, const Call& call, const Args& args,
            const Rest&... rest) {
  const DeviceGuard guard(call.host(), args.device);
  launch_grid(kernel, grid, call.stream(), args, rest...);
}

// Over each aligned group of `lanes` lanes; all of them get the result.
template <int lanes = warp_lanes>
__device__ float sum_lanes(float value) {
  for (int step = lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(whole_warp, value, step);
  return value;
}

__device__ inline float max_lanes(float value) {
  for (int step = warp_lanes / 2; step > 0; step /= 2) {
    value = fmaxf(value, __shfl_xor_sync(whole_warp, value, step));
  }
  return value;
}

}  // namespace kvgate::kernels::cuda
