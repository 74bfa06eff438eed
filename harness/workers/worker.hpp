// A worker, from kvgate's side: its kernels run in another process, which may die.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "harness/cases/case.hpp"
#include "harness/core/json_fwd.hpp"
#include "harness/devices/device.hpp"
#include "harness/devices/memory/guarding.hpp"
#include "harness/launch/catalogue.hpp"
#include "harness/launch/kernel_spec.hpp"
#include "harness/launch/notes.hpp"
#include "harness/launch/timing/timing.hpp"
#include "harness/launch/watchdog.hpp"

namespace kvgate::harness {

class Process;

// The worker has died, with a finding of kind "crash", "illegal_access" or "hang".
struct WorkerLost : Failure {
  using Failure::Failure;
};

struct WorkerOptions {
  DeviceName device = {};
  TimeLimits limits = {};
  std::map<std::string, std::string> environment = {};
  std::vector<std::string> gpus =
      {};                     // The UUIDs of those that the device has, if there are several.
  bool exclusive = false;     // Whether a GPU takes only one process at a time.
  std::string debugger = {};  // "pdb", "gdb" or "cuda-gdb": the worker runs in the foreground.
};

// The process starts when it is first needed, and again after it is lost. Functions throw what the
// worker met (Failure, NotSupported, CannotRun, BadInput), WorkerLost and Interrupted.
class Worker {
 public:
  Worker(KernelSpec spec, WorkerOptions options);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // Every kernel of the library. It adds the user's operators to Operators, needs no device, and
  // throws CannotLoad.
  std::vector<KernelInfo> catalogue();

  // Before anything that needs one.
  void set_device(const DeviceName& device) { options_.device = device; }
  // Turns to another kernel of the same library, in the same process.
  void set_kernel(const std::string& name, const TimeLimits& limits);

  Facts device_facts();
  Facts readings();
  // For each case, empty if it is supported.
  std::vector<std::string> why_unsupported(const std::vector<Case>& cases);
  Notes check(const Case& c, const std::string& check, const Guarding& guarding);
  // Those that guard pages set, or would have set, in the last check.
  std::vector<Trap> traps();

  Needs needs(const Case& c);
  // As InputServer does.
  Supply supply(const Case& c, const Needs& needs);
  Supply set_test(const Case& c, const Needs& needs);
  Notes judge();

  // As TimedCase does.
  void load(const Case& c, const Supply& supply);
  Timing warm_up();
  std::vector<double> sample(int count);
  bool take_test(const Supply& supply);
  Notes verify();
  Floor measure_floor();
  // Drops the loaded case, or a input server's parcels.
  void unload();

  // The next request goes to a fresh process.
  void stop();

 private:
  Json ask_on_device(const Json& request);
  Json ask(const Json& request);
  Json receive();
  [[noreturn]] void raise(const Json& reply);
  // `first_line` is what came in place of a reply.
  [[noreturn]] void report_death(const std::string& first_line = "");

  KernelSpec spec_;
  WorkerOptions options_;
  std::unique_ptr<Process> process_;
  bool answered_ = false;
  bool opened_ = false;
};

}  // namespace kvgate::harness
