// Calls of the CUDA driver, which kvgate finds through the runtime and does not link with.
#pragma once

#include <cuda.h>

#include "harness/core/error.hpp"
#include "harness/devices/cuda/runtime.hpp"

namespace kvgate::harness::cuda {

// `since` is the CUDA version whose form of the call is meant, as 12040.
template <class Function>
Function* entry_point(const char* name, [[maybe_unused]] unsigned since) {
  void* function = nullptr;
  // The first of these came with CUDA 12.5, and the second went with 13.0.
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &function, since, cudaEnableDefault, nullptr), name);
#else
  check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, nullptr), name);
#endif
  if (function == nullptr) throw CannotRun("the CUDA driver has no {}", name);
  return reinterpret_cast<Function*>(function);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is the name being declared.
#define KVGATE_DRIVER_CALL(name, since) \
  decltype(&::name) name = entry_point<decltype(::name)>(#name, since)
// NOLINTEND(bugprone-macro-parentheses)

// The runtime's errors have the driver's numbers.
inline void check_driver(CUresult status, const char* call) {
  check(static_cast<cudaError_t>(status), call);
}

}  // namespace kvgate::harness::cuda
