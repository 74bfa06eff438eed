#include "harness/devices/cuda/shared_memory.hpp"

#include "harness/core/error.hpp"
#include "harness/devices/cuda/runtime.hpp"

namespace kvgate::harness::cuda {
namespace {

bool succeeded(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

}  // namespace

SharedMemory allocate_shared(Index bytes) {
  // The driver shares whole blocks of 2 MiB.
  SharedMemory memory{allocate(round_up(bytes, Index{1} << 21))};
  cudaIpcMemHandle_t native{};
  if (!succeeded(cudaIpcGetMemHandle(&native, memory.data.get()))) return {};
  for (const unsigned char byte : native.reserved) memory.handle += fmt::format("{:02x}", byte);
  return memory;
}

std::shared_ptr<std::byte> open_shared(const std::string& handle) {
  cudaIpcMemHandle_t native{};
  for (std::size_t i = 0; i < sizeof native.reserved; ++i) {
    native.reserved[i] = static_cast<char>(std::stoi(handle.substr(2 * i, 2), nullptr, 16));
  }
  void* data = nullptr;
  if (!succeeded(cudaIpcOpenMemHandle(&data, native, cudaIpcMemLazyEnablePeerAccess))) {
    return nullptr;
  }
  return {static_cast<std::byte*>(data), cudaIpcCloseMemHandle};
}

std::shared_ptr<void> pin(std::byte* host, Index bytes) {
  if (!succeeded(cudaHostRegister(host, bytes, cudaHostRegisterDefault))) return nullptr;
  return {host, cudaHostUnregister};
}

}  // namespace kvgate::harness::cuda
