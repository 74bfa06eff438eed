// Runs suites on planted faults as on any kernel, each until its first finding.
#pragma once

#include <functional>
#include <optional>

#include "harness/runner/check_run.hpp"
#include "harness/runner/faults/catalogue.hpp"

namespace kvgate::harness {

struct Search {
  std::optional<Record> failure = {};
  std::string suite = {};  // In which it was found.
  Index cases = 0;
  double seconds = 0;
  std::string obstacle = {};  // Why a check could not run, if one could not.
};

struct FaultResult {
  PlantedFault fault;
  const KernelUnderTest* subject;
  std::string excuse = {};  // For missing it on this device, if there is one.
  Search gate = {};
  Search usual = {};
  Search memcheck = {};  // The usual practice under memcheck, where that alone found nothing.

  // With a finding of a kind that describes the fault.
  bool is_caught() const;
};

struct FaultOptions {
  WorkerOptions worker;
  std::vector<std::string> suites;  // A fault goes on to the next only if it has had no finding.
  Index workers = 0;
  bool memcheck = false;
  // After each suite on each fault; from one thread at a time.
  std::function<void(const FaultResult&)> on_progress = {};
};

// Throws BadInput and Interrupted.
void run_faults(std::vector<FaultResult>& results, const FaultOptions& options);

}  // namespace kvgate::harness
