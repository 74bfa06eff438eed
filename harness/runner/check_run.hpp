// Checks many cases, on several workers at once.
#pragma once

#include <optional>

#include "harness/runner/check_runner.hpp"

namespace kvgate::harness {

struct CheckOptions {
  RunnerOptions runner = {};
  std::optional<Index> max_faults = {};    // Unset, the device's default.
  Index workers = 0;                       // 0 for as many as suit the machine.
  bool stop_at_failure = false;            // Start no more jobs once one has failed.
  std::function<bool()> out_of_time = {};  // Asked after each job; true starts no more.
};

// For one of this many workers that run at once.
RunnerOptions share_cores(RunnerOptions options, Index workers);

Index default_max_faults(kvgate_device_type device);

// With one worker the jobs run in order. Throws BadInput and Interrupted.
void run_checks(const std::vector<Job>& jobs, const CheckOptions& options, const RecordSink& sink);

}  // namespace kvgate::harness
