// What the CPU kernels have in common.
#pragma once

#include <utility>

#include "common/device_guard.hpp"
#include "common/features.hpp"
#include "common/parallel.hpp"

namespace kvgate::kernels::cpu {

template <class Kernel>
bool add(const char* op, const char* features, const char* declaration) {
  return add_kernel<Kernel>({"cpu", op, KVGATE_CPU, features, declaration});
}

// Queues work on the call's stream, with the tensors' device current.
template <class Work>
void launch(const Call& call, int device, Work work) {
  const DeviceGuard guard(call.host(), device);
  call.host().enqueue(call.stream(), std::move(work));
}

}  // namespace kvgate::kernels::cpu
