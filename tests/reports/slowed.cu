// A planted slowdown, through the public kernel interface: the kernels of the library $KERNELS,
// each call followed by an idle kernel. The option idle=A_B_C gives its clock cycles for the first,
// second and third shape of call that the process meets; x stands for no idle kernel.
//
//   nvcc -shared -Xcompiler -fPIC -arch=native -Iinclude tests/reports/slowed.cu -o slowed.so
#include <dlfcn.h>

#include <cstdlib>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "kvgate/kernel.h"

namespace {

struct State {
  const kvgate_kernel* kernel;
  void* own = nullptr;
};

std::vector<std::string> idle_cycles;

__global__ void idle(long long cycles) {
  const auto start = clock64();
  while (clock64() - start < cycles) continue;
}

std::size_t number_of(const kvgate_call& call) {
  static std::map<std::string, std::size_t> seen;
  std::string shapes = call.op;
  for (std::size_t i = 0; i < call.tensor_count; ++i) {
    const auto& tensor = *call.tensors[i];
    shapes += " " + std::to_string(tensor.dtype);
    for (int dim = 0; dim < tensor.rank; ++dim) shapes += "," + std::to_string(tensor.shape[dim]);
  }
  return seen.emplace(shapes, seen.size()).first->second;
}

int32_t setup(const kvgate_kernel* kernel, const char* options, const kvgate_host* host,
              void** state, kvgate_reply* reply) {
  const std::string text = options != nullptr ? options : "";
  std::istringstream list(text.substr(text.find('=') + 1));
  idle_cycles.clear();
  for (std::string word; std::getline(list, word, '_');) idle_cycles.push_back(word);
  auto* made = new State{static_cast<const kvgate_kernel*>(kernel->context)};
  *state = made;
  const auto* inner = made->kernel;
  return inner->setup != nullptr ? inner->setup(inner, "", host, &made->own, reply) : KVGATE_OK;
}

void teardown(void* state) {
  const auto* held = static_cast<State*>(state);
  if (held->kernel->teardown != nullptr) held->kernel->teardown(held->own);
  delete held;
}

template <auto step>
int32_t forward(void* state, const kvgate_call* call, kvgate_reply* reply) {
  const auto& [kernel, own] = *static_cast<State*>(state);
  return kernel->*step != nullptr ? (kernel->*step)(own, call, reply) : KVGATE_OK;
}

int32_t run(void* state, const kvgate_call* call, kvgate_reply* reply) {
  const auto status = forward<&kvgate_kernel::run>(state, call, reply);
  if (const auto n = number_of(*call); n < idle_cycles.size() && idle_cycles[n] != "x") {
    idle<<<1, 1, 0, static_cast<cudaStream_t>(call->stream)>>>(std::stoll(idle_cycles[n]));
  }
  return status;
}

}  // namespace

const kvgate_library* kvgate_kernels() {
  static std::vector<kvgate_kernel> slowed;
  static std::vector<const kvgate_kernel*> kernels;
  static kvgate_library library;
  const char* path = std::getenv("KERNELS");
  void* loaded = path != nullptr ? dlopen(path, RTLD_NOW) : nullptr;
  if (loaded == nullptr) return nullptr;
  library = *reinterpret_cast<decltype(&kvgate_kernels)>(dlsym(loaded, "kvgate_kernels"))();
  slowed.resize(library.kernel_count);
  kernels.clear();
  for (std::size_t i = 0; i < slowed.size(); ++i) {
    auto& kernel = slowed[i] = *library.kernels[i];
    kernel.context = const_cast<kvgate_kernel*>(library.kernels[i]);
    kernel.setup = setup;
    kernel.teardown = teardown;
    kernel.query = forward<&kvgate_kernel::query>;
    kernel.plan = forward<&kvgate_kernel::plan>;
    kernel.run = run;
    kernels.push_back(&kernel);
  }
  library.kernels = kernels.data();
  return &library;
}
