#include "harness/devices/cuda/runtime.hpp"

#include <cstdlib>

#include "harness/core/error.hpp"
#include "harness/devices/cuda_facts.hpp"

namespace kvgate::harness::cuda {

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  const char* const message = cudaGetErrorString(status);
  if (loss_of(status) == Loss::by_hardware) throw HardwareFault("{}", message);
  if (loss_of(status) == Loss::by_kernel) throw DeviceFault("{}", message);
  if (status == cudaErrorDevicesUnavailable) {
    throw CannotRun(
        "{}: {}; in exclusive-process mode a GPU takes one process, and bench needs several", call,
        message);
  }
  throw CannotRun("{}: {}", call, message);
}

SharedLibrary load_toolkit_library(const std::string& name) {
  const auto file = fmt::format("lib{}.so.{}", name, CUDART_VERSION / 1000);
  std::vector<std::string> candidates{file};
  for (const auto& folder : toolkit_folders()) candidates.push_back(folder / file);
  return SharedLibrary(candidates);
}

std::shared_ptr<std::byte> allocate(Index bytes) {
  void* data = nullptr;
  check(cudaMalloc(&data, bytes), "cudaMalloc");
  return {static_cast<std::byte*>(data), cudaFree};
}

}  // namespace kvgate::harness::cuda
