// CUDA's runtime for the GPU that KVGATE_EMULATED_GPU names, whose limits every launch must keep.
#include "runtime.hpp"

#include <cuda_runtime.h>

#include <array>
#include <cstdlib>
#include <span>
#include <string_view>

namespace emulator {

std::optional<kvgate::Host> host;

namespace {

struct Model {
  std::string_view name;
  std::array<int, 7> attributes;  // By cudaDeviceAttr.
};

constexpr std::array kModels{Model{"a100", {8, 0, 108, 163 << 10, 1410000, 1593000, 5120}},
                             Model{"rtx3090", {8, 6, 82, 99 << 10, 1695000, 9751000, 384}},
                             Model{"l4", {8, 9, 58, 99 << 10, 2040000, 6251000, 192}},
                             Model{"h100", {9, 0, 132, 227 << 10, 1980000, 2619000, 5120}},
                             Model{"b200", {10, 0, 148, 227 << 10, 1965000, 3996000, 7680}},
                             Model{"rtx5090", {12, 0, 170, 99 << 10, 2407000, 14001000, 512}},
                             Model{"t4", {7, 5, 40, 64 << 10, 1590000, 5001000, 256}}};

int attribute(cudaDeviceAttr which) {
  const char* name = std::getenv("KVGATE_EMULATED_GPU");
  for (const Model& model : kModels) {
    if (name != nullptr && model.name == name) return model.attributes.at(which);
  }
  fail("KVGATE_EMULATED_GPU names no GPU");
}

// Registers are not known here, so a block of the most threads stands for one that has them all.
unsigned resident_blocks(const cudaLaunchConfig_t& config) {
  constexpr std::size_t kReserved = 1024;
  const std::size_t fitting = (attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) + kReserved) /
                              (config.dynamicSmemBytes + kReserved);
  return attribute(cudaDevAttrMultiProcessorCount) * min(fitting, 1024 / config.blockDim.x);
}

}  // namespace

cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const dim3 blocks = config.gridDim;
  if (blocks.x == 0 || blocks.y == 0 || blocks.z == 0 || blocks.x > INT32_MAX || blocks.y > 65535 ||
      blocks.z > 65535 || config.blockDim.x == 0 || config.blockDim.x > 1024) {
    return cudaErrorInvalidConfiguration;
  }
  Grid grid{blocks, config.blockDim, config.dynamicSmemBytes, false};
  for (const auto& option : std::span(config.attrs, config.numAttrs)) {
    if (option.id != cudaLaunchAttributeCooperative) return cudaErrorNotSupported;
    if (blocks.x * blocks.y * blocks.z > resident_blocks(config))
      return cudaErrorCooperativeLaunchTooLarge;
    grid.cooperative = true;
  }
  host->enqueue(config.stream, [grid, thread = std::move(thread)] { run(grid, thread); });
  return cudaSuccess;
}

}  // namespace emulator

const char* cudaGetErrorString(cudaError_t error) {
  return std::array{"no error", "more shared memory than the GPU has", "an invalid grid",
                    "too many blocks for a cooperative launch", "an option that sm_80 lacks"}
      .at(error);
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  *value = emulator::attribute(which);
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* /*kernel*/, cudaFuncAttribute which, int value) {
  if (which != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaErrorNotSupported;
  return value <= emulator::attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)
             ? cudaSuccess
             : cudaErrorInvalidValue;
}

cudaError_t cudaMemsetAsync(void* data, int value, std::size_t bytes, cudaStream_t stream) {
  emulator::host->enqueue(stream, [=] { std::memset(data, value, bytes); });
  return cudaSuccess;
}
