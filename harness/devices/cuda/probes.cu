#include <cuda_bf16.h>

#include <algorithm>
#include <cstring>

#include "harness/core/hash.hpp"
#include "harness/devices/cuda/probes.hpp"
#include "harness/devices/cuda/runtime.hpp"

namespace kvgate::harness::cuda {
namespace {

constexpr int threads = 256;
constexpr int loads_in_flight = 8;

__device__ unsigned sink;

__device__ void read_all(const uint4* data, Index count) {
  const Index first = Index{blockIdx.x} * threads * loads_in_flight + threadIdx.x;
  uint4 loaded[loads_in_flight];
#pragma unroll
  for (int i = 0; i < loads_in_flight; ++i) {
    loaded[i] = first + i * threads < count ? __ldg(data + first + i * threads) : uint4{};
  }
  unsigned sum = 0;
  for (const auto& value : loaded) sum += value.x ^ value.y ^ value.z ^ value.w;
  if (sum == 0x9e3779b9) sink = sum;  // Keeps the loads alive.
}

__global__ void __launch_bounds__(threads) read_kernel(const uint4* data, Index count) {
  read_all(data, count);
}

__global__ void __launch_bounds__(threads) kvgate_evict(const uint4* data, Index count) {
  read_all(data, count);
}

void launch_read(decltype(read_kernel) kernel, cudaStream_t stream, const std::byte* data,
                 Index bytes) {
  const Index count = bytes / 16;
  const Index blocks = std::max<Index>(1, ceil_div(count, threads * loads_in_flight));
  kernel<<<blocks, threads, 0, stream>>>(reinterpret_cast<const uint4*>(data), count);
  check(cudaGetLastError(), "read_through");
}

__global__ void fill_kernel(std::byte* data, Index bytes, std::uint32_t word) {
  const Index i = Index{blockIdx.x} * threads + threadIdx.x;
  if (i < bytes) data[i] = static_cast<std::byte>(word >> (i % 4 * 8));
}

__global__ void fill_shared_kernel(std::uint32_t word, int words) {
  extern __shared__ volatile std::uint32_t shared[];
  for (int i = threadIdx.x; i < words; i += blockDim.x) shared[i] = word;
}

__global__ void fill_random_kernel(__nv_bfloat16* data, Index count) {
  const Index i = Index{blockIdx.x} * threads + threadIdx.x;
  if (i < count) data[i] = static_cast<std::int16_t>(mix(i)) / 32768.0f;
}

__device__ void sleep_for(Index microseconds) {
  for (Index i = 0; i < microseconds; ++i) __nanosleep(1000);
}

__global__ void spin_kernel(Index microseconds) {
  sleep_for(microseconds + microseconds * blockIdx.x / gridDim.x);
}

struct Copies {
  static constexpr int most = 32;
  Copy items[most];
  int count = 0;
};

__global__ void copy_late_kernel(Copies copies, Index microseconds) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  sleep_for(microseconds);
  for (int item = 0; item < copies.count; ++item) {
    const Copy copy = copies.items[item];
    for (Index i = blockIdx.x * threads + threadIdx.x; i < copy.bytes; i += gridDim.x * threads) {
      copy.to[i] = copy.from[i];
    }
  }
}

int attribute(cudaDeviceAttr which) {
  int ordinal = 0;
  int value = 0;
  check(cudaGetDevice(&ordinal), "cudaGetDevice");
  check(cudaDeviceGetAttribute(&value, which, ordinal), "cudaDeviceGetAttribute");
  return value;
}

// A block that takes this much shared memory has its multiprocessor to itself.
template <class Kernel>
int allow_all_shared_memory(Kernel* kernel) {
  const int bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "cudaFuncSetAttribute");
  return bytes;
}

}  // namespace

void read_through(cudaStream_t stream, const std::byte* data, Index bytes) {
  launch_read(read_kernel, stream, data, bytes);
}

void evict_with(cudaStream_t stream, const std::byte* data, Index bytes) {
  launch_read(kvgate_evict, stream, data, bytes);
}

bool is_eviction(const char* kernel_name) {
  return kernel_name != nullptr && std::strstr(kernel_name, "kvgate_evict") != nullptr;
}

void fill(cudaStream_t stream, std::byte* data, Index bytes, std::uint32_t word) {
  fill_kernel<<<ceil_div(bytes, threads), threads, 0, stream>>>(data, bytes, word);
  check(cudaGetLastError(), "fill");
}

void fill_shared_memory(cudaStream_t stream, std::uint32_t word) {
  const int bytes = allow_all_shared_memory(fill_shared_kernel);
  const int blocks = attribute(cudaDevAttrMultiProcessorCount);
  fill_shared_kernel<<<blocks, 1024, bytes, stream>>>(word, bytes / 4);
  check(cudaGetLastError(), "fill_shared_memory");
}

void fill_random(cudaStream_t stream, std::byte* data, Index bytes) {
  fill_random_kernel<<<ceil_div(bytes / 2, threads), threads, 0, stream>>>(
      reinterpret_cast<__nv_bfloat16*>(data), bytes / 2);
  check(cudaGetLastError(), "fill_random");
}

void spin(cudaStream_t stream, Index microseconds) {
  spin_kernel<<<1, 1, 0, stream>>>(microseconds);
  check(cudaGetLastError(), "spin");
}

void occupy(cudaStream_t stream, Index microseconds) {
  const int blocks = std::max(1, attribute(cudaDevAttrMultiProcessorCount) * 7 / 8);
  spin_kernel<<<blocks, 1, allow_all_shared_memory(spin_kernel), stream>>>(microseconds);
  check(cudaGetLastError(), "occupy");
}

void copy_late(cudaStream_t stream, const std::vector<Copy>& copies, Index microseconds) {
  // Most multiprocessors stay free for the dependent launch.
  const int blocks = std::max(1, attribute(cudaDevAttrMultiProcessorCount) / 4);
  for (std::size_t next = 0; next < copies.size();) {
    Copies batch;
    while (batch.count < Copies::most && next < copies.size()) {
      batch.items[batch.count++] = copies[next++];
    }
    copy_late_kernel<<<blocks, threads, 0, stream>>>(batch, microseconds);
    check(cudaGetLastError(), "copy_late");
  }
}

}  // namespace kvgate::harness::cuda
