// One kernel of a built library, on the cpu device of this process.
#pragma once

#include <gmock/gmock.h>

#include <optional>
#include <string>

#include "harness/core/files.hpp"
#include "harness/core/shared_library.hpp"
#include "harness/launch/trial.hpp"

namespace kvgate::harness {

inline const kvgate_library& library_named(const std::string& name) {
  const SharedLibrary library({prefix_folder() / "lib/kvgate" / (name + ".so")});
  if (!library) throw std::runtime_error(library.error());
  return *library.find<const kvgate_library*()>("kvgate_kernels")();
}

class Loaded {
 public:
  // `spec` is "cpu" or "faults:NAME". The case chooses the operator.
  Loaded(const std::string& spec, const std::string& id, const std::string& options = "")
      : c_(Case::parse(id)) {
    const auto& library = library_named(spec.substr(0, spec.find(':')));
    const auto infos = read_catalogue(library);
    for (std::size_t i = 0; i < infos.size(); ++i) {
      if (infos[i].name == spec.substr(spec.find(':') + 1) && infos[i].op == c_.op().name() &&
          infos[i].device_type == KVGATE_CPU) {
        kernel_.emplace(context_, *library.kernels[i], infos[i], options);
      }
    }
    if (!kernel_) throw std::runtime_error("no kernel " + spec + " for " + id);
  }

  Kernel& kernel() { return *kernel_; }
  const Case& c() const { return c_; }
  Prepared prepare() { return kernel_->prepare(c_); }
  Prepared prepare(const std::string& id) { return kernel_->prepare(Case::parse(id)); }

  // What the reference finds wrong with a launch that has been run; empty if nothing.
  std::string complaint(const Prepared& prepared, Launch& launch) const {
    const auto expectation =
        c_.op().expect(prepared.problem, prepared.conventions.declaration, Operator::whole);
    const auto finding = expectation->judge(prepared.problem, launch.collect()).finding;
    return finding ? finding->message : "";
  }

  // The same for one plan and one run, with the kernel's own failures.
  std::string complaint(const Prepared& prepared, const LaunchOptions& options = {}) {
    try {
      Launch launch(*kernel_, prepared, options);
      launch.plan();
      launch.run();
      context_.device.synchronize(launch.stream());  // Before any other, as a caller would.
      return complaint(prepared, launch);
    } catch (const Failure& failure) {
      return failure.what();
    }
  }

  std::string complaint(const LaunchOptions& options = {}) { return complaint(prepare(), options); }

 private:
  Case c_;
  DeviceContext context_{DeviceName{}};
  std::optional<Kernel> kernel_;
};

}  // namespace kvgate::harness
