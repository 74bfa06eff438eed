// --known-failures and --write-known-failures.
#pragma once

#include "harness/cli/report.hpp"
#include "harness/results/known/known_failures.hpp"

namespace kvgate::harness {

class KnownFlags {
 public:
  void add_to(Flags& flags);

  // Null if there are none. Throws BadInput.
  std::shared_ptr<KnownFailures> load();
  // After the run: prints the unexpected passes and writes the file. Gives the exit status.
  int conclude(const Report& report, int status) const;

 private:
  std::string read_path_;
  std::string write_path_;
  std::vector<KnownFailure> entries_;
};

}  // namespace kvgate::harness
