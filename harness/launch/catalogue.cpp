#include "harness/launch/catalogue.hpp"

#include <span>

#include "harness/core/error.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

std::string or_empty(const char* text) { return text != nullptr ? text : ""; }

KernelInfo read_kernel(const kvgate_kernel* kernel) {
  if (kernel == nullptr || kernel->size < offsetof(kvgate_kernel, run) + sizeof kernel->run) {
    throw BadInput("a kernel's `size` is too small; set it to sizeof(kvgate_kernel)");
  }
  KernelInfo info{or_empty(kernel->name), or_empty(kernel->op)};
  if (info.name.empty() || info.op.empty() || kernel->run == nullptr) {
    throw BadInput("every kernel needs a `name`, an `op` and a `run` function");
  }
  if (kernel->device_type < KVGATE_CPU || kernel->device_type > KVGATE_PLUGIN) {
    throw BadInput("{}: `device_type` must be KVGATE_CPU, KVGATE_CUDA or KVGATE_PLUGIN", info.name);
  }
  info.device_type = static_cast<kvgate_device_type>(kernel->device_type);
  info.version = or_empty(kernel->version);
  for (const auto& feature : split(or_empty(kernel->features), ',')) info.features.insert(feature);
  try {
    info.declaration = Declaration().with(or_empty(kernel->declaration));
  } catch (const BadInput& error) {
    throw BadInput("the declaration of {}: {}", info.name, error.what());
  }
  return info;
}

}  // namespace

std::vector<KernelInfo> read_catalogue(const kvgate_library& library) {
  if (library.interface_version != KVGATE_INTERFACE_VERSION) {
    throw BadInput(
        "it was built for version {} of the kernel interface, and this kvgate has version {}; "
        "build it again with this kvgate's kernel.h",
        library.interface_version, KVGATE_INTERFACE_VERSION);
  }
  std::vector<KernelInfo> all;
  for (const auto* kernel : std::span(library.kernels, library.kernel_count)) {
    all.push_back(read_kernel(kernel));
  }
  return all;
}

}  // namespace kvgate::harness
