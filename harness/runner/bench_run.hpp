// Times kernels, each in workers of its own, taking their samples in turn.
#pragma once

#include <functional>

#include "harness/runner/attempt.hpp"

namespace kvgate::harness {

struct BenchOptions {
  WorkerOptions worker = {};
  Index workers = 1;   // For each kernel.
  Index samples = 21;  // From each worker.
  std::optional<Index> max_faults = {};
};

// Gets the records of all the kernels on one case.
using CaseSink = std::function<void(const std::vector<Record>&)>;

// A case's jobs must follow each other. Returns the device's last readings. Throws BadInput and
// Interrupted.
Facts run_timings(const std::vector<Job>& jobs, const BenchOptions& options, Worker& server,
                  const CaseSink& sink);

}  // namespace kvgate::harness
