#include "mma/gpu.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <string>

#include "gpu/runtime.hpp"
#include "kvgate/kernel.hpp"

namespace kvgate::kernels::mma {
namespace {

// The driver keeps this much of a multiprocessor's shared memory for each block.
constexpr int kReservedBytes = 1024;

// Of the memory's peak, as measured on an H100.
constexpr float kShuffledShare = 0.89f;

// For a GPU that shares the host's memory, and reports no clock for it.
constexpr float kLeastBytesPerUs = 1e5f;

// With FP32 sums, the GeForce chips run at a quarter of the data centre chips' rate.
float mma_cycles(int major, int minor) {
  return (major == 8 && minor == 0) || major == 9 || major == 10 ? 8 : 32;
}

Gpu read_properties() {
  const int major = gpu_attribute(cudaDevAttrComputeCapabilityMajor);
  const int minor = gpu_attribute(cudaDevAttrComputeCapabilityMinor);
  if (major < 8) {
    throw Unsupported("needs a GPU of compute capability 8.0 or later, not " +
                      std::to_string(major) + "." + std::to_string(minor));
  }
  const auto per_us = [](cudaDeviceAttr kilohertz) {
    return static_cast<float>(gpu_attribute(kilohertz)) / 1000;
  };
  const float peak = 2 * per_us(cudaDevAttrMemoryClockRate) *
                     static_cast<float>(gpu_attribute(cudaDevAttrGlobalMemoryBusWidth)) / 8;
  return {.multiprocessors = gpu_attribute(cudaDevAttrMultiProcessorCount),
          .shared_bytes = gpu_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
          .cycles_per_us = per_us(cudaDevAttrClockRate),
          .bytes_per_us = std::max(kShuffledShare * peak, kLeastBytesPerUs),
          .mma_cycles = mma_cycles(major, minor)};
}

}  // namespace

// Reading a clock rate takes about a millisecond. And a schedule must not change between its plan
// and its runs.
Gpu Gpu::current() {
  static std::mutex mutex;
  static std::map<int, Gpu> known;
  const int device = current_gpu();
  const std::scoped_lock lock(mutex);
  if (!known.contains(device)) known.emplace(device, read_properties());
  return known.at(device);
}

Gpu Gpu::limited(int most_multiprocessors, int most_shared_bytes) const {
  Gpu gpu = *this;
  if (most_multiprocessors > 0)
    gpu.multiprocessors = std::min(multiprocessors, most_multiprocessors);
  if (most_shared_bytes > 0) gpu.shared_bytes = std::min(shared_bytes, most_shared_bytes);
  if (gpu.shared_bytes < kLeastSharedBytes) {
    throw Unsupported("needs " + std::to_string(kLeastSharedBytes) +
                      " bytes of shared memory a block, not " + std::to_string(gpu.shared_bytes));
  }
  return gpu;
}

int Gpu::blocks_that_fit(int block_shared_bytes) const {
  return (shared_bytes + kReservedBytes) / (block_shared_bytes + kReservedBytes);
}

int Gpu::streaming_multiprocessors() const {
  const int even = multiprocessors / 8 * 8;
  return even * 20 >= multiprocessors * 19 ? even : multiprocessors;
}

}  // namespace kvgate::kernels::mma
