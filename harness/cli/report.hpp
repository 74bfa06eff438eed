// Takes a run's records to the journal, the screen and the files that the user asked for.
#pragma once

#include "harness/cli/console.hpp"
#include "harness/cli/run_flags.hpp"
#include "harness/results/journal.hpp"

namespace kvgate::harness {

class Report {
 public:
  // Throws BadInput.
  Report(const OutputFlags& output, RunHeader header);

  // Those of the plan's jobs that no earlier run has finished.
  std::vector<Job> remaining(const Plan& plan);
  // In place of that, for a run with no plan: how many cases there will be, or 0 if that is open.
  void expect(Index cases) { progress_.emplace(cases); }

  // Takes all the records of one kernel on one case.
  void add(const std::vector<Record>& records);
  // Before anything else is printed.
  void clear_progress() { progress_->clear(); }

  // Calls `work`, which gives the device's last readings. However that ends, what has finished is
  // written. Gives the exit status.
  int conclude(const std::function<Facts()>& work);

  const Journal& journal() const { return journal_; }
  const Tally& tally() const { return tally_; }

 private:
  void publish(bool complete, const Facts& readings);

  OutputFlags output_;
  std::vector<RunHeader::KernelUsed> kernels_;
  Journal journal_;
  Tally tally_;
  Index failed_cases_ = 0;
  std::optional<Progress> progress_;
  Stopwatch watch_;
};

// For --dry-run. Gives the exit status.
int print_jobs(const std::vector<Job>& jobs);

}  // namespace kvgate::harness
