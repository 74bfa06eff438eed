// The harness's own GPU kernels.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "harness/devices/device.hpp"

namespace kvgate::harness::cuda {

// Reads contiguous bytes, 16-byte aligned, and nothing else.
void read_through(cudaStream_t stream, const std::byte* data, Index bytes);
// The same read, by a kernel whose name a profiler can tell from any other's.
void evict_with(cudaStream_t stream, const std::byte* data, Index bytes);
bool is_eviction(const char* kernel_name);
// Fills memory, at any alignment, with copies of the word.
void fill(cudaStream_t stream, std::byte* data, Index bytes, std::uint32_t word);
// Fills every multiprocessor's shared memory with the word.
void fill_shared_memory(cudaStream_t stream, std::uint32_t word);
// Fills memory with BF16 values between -1 and 1.
void fill_random(cudaStream_t stream, std::byte* data, Index bytes);
void spin(cudaStream_t stream, Index microseconds);
// Takes seven eighths of the multiprocessors, and frees them in turn over as long again.
void occupy(cudaStream_t stream, Index microseconds);
// Releases dependent launches, waits, and then copies.
void copy_late(cudaStream_t stream, const std::vector<Copy>& copies, Index microseconds);

}  // namespace kvgate::harness::cuda
