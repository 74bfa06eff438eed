// --known-failures and --write-known-failures.
#pragma once

#include "harness/cli/report.hpp"
#include "harness/results/known/known_failures.hpp"
#include "harness/runner/check_runner.hpp"

namespace kvgate::harness {

class KnownFlags {
 public:
  void add_to(Flags& flags);

  // Throws BadInput.
  void load(RunnerOptions& options);
  // After the run: prints the unexpected passes and writes the file. Gives the exit status.
  int conclude(const Report& report, int status) const;

 private:
  std::string read_path_;
  std::string write_path_;
  std::vector<KnownFailure> entries_;
};

}  // namespace kvgate::harness
