#include "harness/launch/catalogue.hpp"

#include <span>

#include "harness/cases/operator.hpp"
#include "harness/core/error.hpp"
#include "harness/core/lines.hpp"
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
  for (const auto& feature : split(or_empty(kernel->features), ','))
    info.features.emplace(trimmed(feature));
  info.features.erase("");
  try {
    info.declaration = Declaration().with(or_empty(kernel->declaration));
  } catch (const BadInput& error) {
    throw BadInput("the declaration of {}: {}", info.name, error.what());
  }
  return info;
}

// A feature of another operator is no slip: libraries share one list among their kernels.
void require_known_names(const KernelInfo& info) try {
  std::set<std::string> known(abilities.begin(), abilities.end());
  for (const auto& op : Operators::names()) {
    for (const auto& feature : Operators::find(op).description().features)
      known.insert(feature.name);
  }
  const Case usual(Operators::find(info.op));
  for (const auto& axis : info.declaration.compiles_on()) usual.text(axis);
  for (const auto& feature : info.features) {
    if (!known.contains(feature))
      throw BadInput("{}", unknown("feature", feature, {known.begin(), known.end()}));
  }
} catch (const BadInput& error) {
  throw BadInput("{}: {}", info.name, error.what());
}

}  // namespace

std::vector<KernelInfo> read_catalogue(const kvgate_library& library) {
  if (library.interface_version != KVGATE_INTERFACE_VERSION) {
    throw BadInput(
        "it was built for version {} of the kernel interface, and this kvgate has version {}; "
        "build it again with this kvgate's kernel.h",
        library.interface_version, KVGATE_INTERFACE_VERSION);
  }
  const bool newer = library.size > offsetof(kvgate_library, header_revision) &&
                     library.header_revision > KVGATE_HEADER_REVISION;
  std::vector<KernelInfo> all;
  for (const auto* kernel : std::span(library.kernels, library.kernel_count)) {
    all.push_back(read_kernel(kernel));
    if (!newer) require_known_names(all.back());
  }
  return all;
}

}  // namespace kvgate::harness
