// For the Python package, which hands a tensor to PyTorch without a copy.

#include <dlpack/dlpack.h>
#include "harness/tensors/problem.hpp"
#include "kvgate/kernel.h"

namespace kvgate::harness {

// A DLManagedTensor of the tensor's memory on that ordinal of its device, as integers of its
// elements' width. Its deleter frees the descriptor alone, with no call into Python.
extern "C" KVGATE_EXPORT DLManagedTensor* kvgate_to_dlpack(const kvgate_tensor* given,
                                                           int ordinal) {
  struct Held {
    kvgate_tensor tensor;
    DLManagedTensor managed;
  };
  auto* const held = new Held;
  held->tensor = *given;
  kvgate_tensor& tensor = held->tensor;
  const auto bits =
      static_cast<std::uint8_t>(8 * element_bytes(static_cast<kvgate_dtype>(tensor.dtype)));
  const DLDevice device{tensor.device_type == KVGATE_CUDA ? kDLCUDA : kDLCPU, ordinal};
  held->managed = {
      .dl_tensor =
          {tensor.data, device, tensor.rank, {kDLInt, bits, 1}, tensor.shape, tensor.strides, 0},
      .manager_ctx = held,
      .deleter = [](DLManagedTensor* self) { delete static_cast<Held*>(self->manager_ctx); }};
  return &held->managed;
}

}  // namespace kvgate::harness
