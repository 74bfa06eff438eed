// The device and the kernels of a run, from what the user asked for.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "harness/workers/worker.hpp"

namespace kvgate::harness {

// One kernel name of one library: at most one kernel for each operator.
struct KernelUnderTest {
  KernelSpec spec;
  std::string label;
  std::vector<KernelInfo> kernels;
  bool against = false;
  bool named = false;  // By the user, rather than as one of kvgate's defaults.
  // Already started, for questions about the kernel. It checks no case, but bench times on it.
  std::shared_ptr<Worker> query_worker = {};

  bool implements(const std::string& op) const;
};

struct RunTargets {
  WorkerOptions worker;
  Facts device_facts;
  std::vector<KernelUnderTest> subjects;
  // The worker that found those facts. For timing it is left running, to be the input server.
  std::shared_ptr<Worker> probe = {};
};

struct TargetRequest {
  std::string device = {};                // Empty for cuda if there is a GPU, and else cpu.
  std::vector<std::string> kernels = {};  // Empty for kvgate's own.
  std::vector<std::string> against = {};
  bool for_timing = false;  // Then kvgate's portable kernels are left out where tuned ones run.
  TimeLimits limits = {};
  std::vector<std::string> operators = {};  // Files with operators of the user's own.
  std::string like = {};   // The interface of `kernels`, if they are plain functions.
  bool fill_gaps = false;  // For timing: the portable kernels take what the tuned ones decline.
};

// Throws BadInput, and CannotRun if the device is missing.
RunTargets find_targets(const TargetRequest& request);

// With no subjects, and with the probe running. The device is cuda if there is a GPU.
RunTargets find_device(const TargetRequest& request);
// That device, with one library's kernels as the subjects. Throws BadInput and CannotRun.
RunTargets targets_on(RunTargets device, const std::string& kernel, TargetRequest request);

// Adds the user's operators that these files define to Operators. Throws BadInput.
void load_operators(const std::vector<std::string>& files, const TimeLimits& limits = {});

// Throws CannotRun with the reason if there is no such device.
Facts probe_device(const DeviceName& device);

}  // namespace kvgate::harness
