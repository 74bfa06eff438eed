// What CUDA's documentation says, in a form that needs no CUDA to test.
#pragma once

#include <optional>
#include <vector>
#include "harness/core/files.hpp"

namespace kvgate::harness {

// Whether an error leaves the process's context unusable, and through whose fault.
enum class Loss { none, by_kernel, by_hardware };
Loss loss_of(int cuda_error);

// Where CUPTI and cuBLAS may lie: in a toolkit, a conda environment or NVIDIA's wheels.
// KVGATE_LIBRARY_PATH lists the folders that the Python package knows of.
std::vector<Path> toolkit_folders();

// A program of the toolkit, from the PATH, CUDA_HOME or /usr/local/cuda.
std::optional<Path> toolkit_program(const std::string& name);

}  // namespace kvgate::harness
