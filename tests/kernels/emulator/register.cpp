// Offers the mma kernels to the harness as kernels of the cpu device.
#include "mma/register.cpp"  // NOLINT(bugprone-suspicious-include): what follows must come after it.

#include "runtime.hpp"

namespace emulator {
namespace {

std::vector<kvgate_kernel> originals;

// A kernel's context tells which it is.
std::int32_t setup(const kvgate_kernel* kernel, const char* options, const kvgate_host* services,
                   void** state, kvgate_reply* reply) {
  host.emplace(*services);
  return std::ranges::find(originals, kernel->context, &kvgate_kernel::context)
      ->setup(kernel, options, services, state, reply);
}

[[maybe_unused]] const bool moved = [] {
  for (kvgate_kernel& kernel : kvgate::detail::registry().kernels) {
    originals.push_back(kernel);
    kernel.device_type = KVGATE_CPU;
    kernel.setup = setup;
  }
  return true;
}();

}  // namespace
}  // namespace emulator
