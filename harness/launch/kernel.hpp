// One kernel under test, inside a worker.
#pragma once

#include <set>
#include <string>

#include <utility>
#include "harness/cases/operator.hpp"
#include "harness/launch/catalogue.hpp"
#include "harness/launch/compile_key.hpp"
#include "harness/launch/device_context.hpp"

namespace kvgate::harness {

constexpr const char* unlisted_feature = "the kernel does not list";

// A case in the form that one kernel takes it.
struct Prepared {
  Problem problem;
  Conventions conventions;
  Index workspace_bytes = 0;
};

// A status of KVGATE_UNSUPPORTED is thrown as NotSupported, and the others as a Failure of kind
// "refused" (with the detail "argument") or "error".
class Kernel {
 public:
  // Throws BadInput if the kernel refuses the options.
  Kernel(DeviceContext& context, const kvgate_kernel& native, KernelInfo info,
         const std::string& options);
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  ~Kernel();

  DeviceContext& context() const { return context_; }
  const KernelInfo& info() const { return info_; }
  bool has(const std::string& feature) const { return info_.features.contains(feature); }
  // Throws NotSupported.
  void require(const std::string& ability) const;

  // With no memory behind the problem.
  Prepared lay_out(const Case& c);
  // With the case's data. Throws CannotRun if it would not fit.
  Prepared prepare(const Case& c);
  // Asks the kernel about a problem that a check has changed or made itself.
  Prepared accept(Problem problem, const Conventions& conventions);

  // What `query` asks for, when it sees on which devices the buffers lie.
  Index workspace_bytes(const Problem& problem, const std::vector<int>& buffer_devices);

  // Cases are laid out as if the kernel had declared this too: "key=value,...".
  void assume(std::string declaration) { assumed_ = std::move(declaration); }

  // What `query` changed in the declarations of the calls that were noted since the last take.
  void note_use(const Declaration& declaration);
  std::map<std::string, std::string> take_changes() { return std::exchange(changes_, {}); }

  void plan(const kvgate_call& call) { invoke(native_.plan, call); }
  void run(const kvgate_call& call);

 private:
  using Function = decltype(kvgate_kernel::run);

  kvgate_reply invoke(Function function, const kvgate_call& call);
  void raise(std::int32_t status, const kvgate_reply& reply);

  DeviceContext& context_;
  const kvgate_kernel& native_;
  KernelInfo info_;
  void* state_ = nullptr;
  std::string assumed_;
  std::map<std::string, std::string> changes_;
  // Until a run of this case's key has returned, calls are on the compile clock.
  CompileKey key_;
  std::set<CompileKey> compiled_{CompileKey()};
};

// The host memory that checking a problem takes, with its copies and its reference.
Index memory_needed(const Problem& problem);

}  // namespace kvgate::harness
