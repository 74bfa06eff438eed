// A planted slowdown, through the public kernel interface: the kernels of the library $KERNELS,
// with an idle one of $CYCLES clock cycles after each call of $OPERATOR on a batch of $BATCH.
//
//   nvcc -shared -Xcompiler -fPIC -arch=native -Iinclude tests/reports/slowed.cu -o slowed.so
#include <dlfcn.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "kvgate/kernel.h"

namespace {

kvgate_kernel original;
long long cycles;
long long batch;

__global__ void idle(long long length) {
  const auto start = clock64();
  while (clock64() - start < length) continue;
}

int32_t run(void* state, const kvgate_call* call, kvgate_reply* reply) {
  const auto status = original.run(state, call, reply);
  for (std::size_t i = 0; i < call->tensor_count; ++i) {
    if (call->tensors[i]->name != std::string("q") || call->tensors[i]->shape[0] != batch) continue;
    idle<<<1, 1, 0, static_cast<cudaStream_t>(call->stream)>>>(cycles);
  }
  return status;
}

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

const kvgate_library* kvgate_kernels() {
  static kvgate_kernel slowed;
  static std::vector<const kvgate_kernel*> kernels;
  static kvgate_library library;
  void* loaded = dlopen(setting("KERNELS").c_str(), RTLD_NOW);
  if (loaded == nullptr || setting("KERNELS").empty()) return nullptr;
  library = *reinterpret_cast<decltype(&kvgate_kernels)>(dlsym(loaded, "kvgate_kernels"))();
  kernels.assign(library.kernels, library.kernels + library.kernel_count);
  for (auto& kernel : kernels) {
    if (kernel->op != setting("OPERATOR")) continue;
    slowed = original = *kernel;
    slowed.run = run;
    kernel = &slowed;
  }
  cycles = std::atoll(setting("CYCLES").c_str());
  batch = std::atoll(setting("BATCH").c_str());
  library.kernels = kernels.data();
  return &library;
}
