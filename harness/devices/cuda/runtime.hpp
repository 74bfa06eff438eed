// What the parts of the cuda device share: errors, and the toolkit's libraries.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>

#include "harness/core/integers.hpp"
#include "harness/core/shared_library.hpp"

namespace kvgate::harness::cuda {

// Throws DeviceFault if the context is lost, and CannotRun for any other error.
void check(cudaError_t status, const char* call);

// A library of the toolkit, such as "cupti", at the major version that kvgate was built with.
SharedLibrary load_toolkit_library(const std::string& name);

// Plain memory for the harness's own use.
std::shared_ptr<std::byte> allocate(Index bytes);

}  // namespace kvgate::harness::cuda
