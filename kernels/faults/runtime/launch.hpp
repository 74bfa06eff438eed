// Runs a step on a grid of teams. A step is a plain value with a type `Shared`, its on-chip memory,
// and `operator()(Shared&, int64_t block)`. On both devices that memory starts as it was left.
#pragma once

#include <climits>
#include <cstddef>
#include <stdexcept>
#include <string>

#include "common/device_guard.hpp"
#include "faults/runtime/team.hpp"

#ifndef __CUDACC__
#include "common/parallel.hpp"
#endif

namespace KVGATE_FAULTS {

struct Blocks {
  int64_t x;
  int64_t work = 0;  // Multiplications in all, which decide whether the cpu wakes its threads.
  int64_t y = 1;
  std::size_t shared_bytes = 0;  // To ask for, if that is more than the step's own.
};

struct NothingShared {};

// Where launches go.
struct Queue {
  Host host;
  void* stream;
  int device;
};

inline Queue queue_of(const Call& call, int device) { return {call.host(), call.stream(), device}; }

[[noreturn]] inline void launch_failed(const std::string& why) {
  throw std::runtime_error("launch failed: " + why);
}

#ifdef __CUDACC__

template <class Step>
__global__ void __launch_bounds__(team::threads) run_block(const __grid_constant__ Step step) {
  __shared__ typename Step::Shared shared;
  step(shared, int64_t{blockIdx.y} * gridDim.x + blockIdx.x);
}

template <class Step>
void launch_here(const Queue& queue, Blocks blocks, const Step& step) {
  constexpr std::size_t own = sizeof(typename Step::Shared);
  const int extra = blocks.shared_bytes > own ? blocks.shared_bytes - own : 0;
  if (extra > 0) {
    cudaFuncSetAttribute(run_block<Step>, cudaFuncAttributeMaxDynamicSharedMemorySize, extra);
  }
  run_block<<<dim3(blocks.x, blocks.y), team::threads, extra,
              static_cast<cudaStream_t>(queue.stream)>>>(step);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    launch_failed(cudaGetErrorString(error));
  }
}

#else

template <class Step>
KVGATE_VECTORISED void run_block(const Step& step, typename Step::Shared& shared, int64_t block) {
  step(shared, block);
}

template <class Step>
void launch_here(const Queue& queue, Blocks blocks, const Step& step) {
  constexpr int64_t most_on_y = 65535;  // As on every CUDA GPU.
  if (blocks.y > most_on_y) launch_failed("invalid configuration argument");
  queue.host.enqueue(queue.stream, [blocks, step] {
    parallel_for(blocks.x * blocks.y, blocks.work, [&](int64_t block) {
      static thread_local typename Step::Shared shared;
      run_block(step, shared, block);
    });
  });
}

#endif

template <class Step>
void launch(const Queue& queue, Blocks blocks, const Step& step) {
  if (blocks.x * blocks.y == 0) return;
  if (blocks.x > INT_MAX) throw Unsupported("the call needs more than 2^31 - 1 blocks");
  const DeviceGuard guard(queue.host, queue.device);
  launch_here(queue, blocks, step);
}

}  // namespace KVGATE_FAULTS
