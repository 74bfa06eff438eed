// Runs a check in a worker that NVIDIA's compute-sanitizer watches.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/workers/worker.hpp"

namespace kvgate::harness {

inline const std::vector<std::string> sanitizer_tools{"memcheck", "racecheck", "synccheck",
                                                      "initcheck"};

struct SanitizedRun {
  const KernelSpec& spec;
  const WorkerOptions& worker;
  std::vector<Case> cases;
  std::string check;
  std::vector<std::string> tools = sanitizer_tools;
};

// One fresh worker for each tool. Throws what a worker does, Failure for what a tool reports, and
// CannotRun if there is no GPU or no sanitizer.
Notes run_sanitized(const SanitizedRun& run);

// The first error in a tool's log. Throws CannotRun if the log shows that the tool did not work.
std::optional<Finding> read_sanitizer_log(const std::string& tool, const std::string& log);

}  // namespace kvgate::harness
