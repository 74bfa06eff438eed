// The device and the kernels of a run, from what the user asked for.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "harness/workers/worker.hpp"

namespace kvgate::harness {

// One kernel name of one library: at most one kernel for each operator.
struct Subject {
  KernelSpec spec;
  std::string label;
  std::vector<KernelInfo> kernels;
  bool against = false;
  // Already started, for questions about the kernel. It checks no case, but bench times on it.
  std::shared_ptr<Worker> adviser = {};

  bool implements(const std::string& op) const;
};

struct Lineup {
  WorkerOptions worker;
  Facts device_facts;
  std::vector<Subject> subjects;
  // The worker that found those facts. For timing it is left running, to be the supplier.
  std::shared_ptr<Worker> probe = {};
};

struct LineupRequest {
  std::string device = {};                // Empty for cuda if it can be used, and else cpu.
  std::vector<std::string> kernels = {};  // Empty for kvgate's own.
  std::vector<std::string> against = {};
  bool for_timing = false;  // Then kvgate's portable kernels are left out where tuned ones run.
  TimeLimits limits = {};
};

// Throws BadInput, and CannotRun if the device is missing.
Lineup line_up(const LineupRequest& request);

// Throws CannotRun with the reason if there is no such device.
Facts probe_device(const DeviceName& device);

}  // namespace kvgate::harness
