// A planted slowdown, through the public kernel interface: the kernel for $OPERATOR in the library
// $KERNELS, followed by an idle one of $CYCLES clock cycles.
//
//   nvcc -shared -Xcompiler -fPIC -arch=native -Iinclude tests/reports/slowed.cu -o slowed.so
#include <dlfcn.h>

#include <cstdlib>
#include <string>

#include "kvgate/kernel.h"

namespace {

kvgate_kernel original;
long long cycles;

__global__ void idle(long long length) {
  const auto start = clock64();
  while (clock64() - start < length) continue;
}

int32_t run(void* state, const kvgate_call* call, kvgate_reply* reply) {
  const auto status = original.run(state, call, reply);
  idle<<<1, 1, 0, static_cast<cudaStream_t>(call->stream)>>>(cycles);
  return status;
}

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

const kvgate_library* kvgate_kernels() {
  static kvgate_kernel slowed;
  static const kvgate_kernel* const kernels[] = {&slowed};
  static kvgate_library library;
  void* loaded = dlopen(setting("KERNELS").c_str(), RTLD_NOW);
  if (loaded == nullptr || setting("KERNELS").empty()) return nullptr;
  library = *reinterpret_cast<decltype(&kvgate_kernels)>(dlsym(loaded, "kvgate_kernels"))();
  for (std::size_t i = 0; i < library.kernel_count; ++i) {
    if (library.kernels[i]->op == setting("OPERATOR")) original = *library.kernels[i];
  }
  cycles = std::atoll(setting("CYCLES").c_str());
  slowed = original;
  slowed.run = run;
  library.kernels = kernels;
  library.kernel_count = 1;
  return &library;
}
