#include "harness/devices/cuda/runtime.hpp"

#include <cstdlib>

#include "harness/core/error.hpp"

namespace kvgate::harness::cuda {

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  // The errors that spoil a context are numbered together, from the illegal address up.
  const bool lost = (status >= cudaErrorIllegalAddress && status <= cudaErrorLaunchFailure) ||
                    status == cudaErrorECCUncorrectable || status == cudaErrorUnknown;
  if (lost) throw DeviceFault("{}", cudaGetErrorString(status));
  throw CannotRun("{}: {}", call, cudaGetErrorString(status));
}

SharedLibrary load_toolkit_library(const std::string& name) {
  const auto file = fmt::format("lib{}.so.{}", name, CUDART_VERSION / 1000);
  const char* home = std::getenv("CUDA_HOME");
  const std::string toolkit = home != nullptr ? home : "/usr/local/cuda";
  return SharedLibrary({file, toolkit + "/lib64/" + file, toolkit + "/lib/" + file,
                        toolkit + "/extras/CUPTI/lib64/" + file});
}

std::shared_ptr<std::byte> allocate(Index bytes) {
  void* data = nullptr;
  check(cudaMalloc(&data, bytes), "cudaMalloc");
  return {static_cast<std::byte*>(data), cudaFree};
}

}  // namespace kvgate::harness::cuda
