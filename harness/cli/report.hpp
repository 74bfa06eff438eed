// Takes a run's records to the journal, the screen and the files that the user asked for.
#pragma once

#include "harness/cli/console.hpp"
#include "harness/cli/run_flags.hpp"
#include "harness/results/journal.hpp"

namespace kvgate::harness {

class Report {
 public:
  // From here on the files of an earlier run no longer stand. Throws BadInput.
  Report(const OutputFlags& output, RunHeader header, const Plan& plan);

  // Those of the plan's jobs that no earlier run has finished.
  const std::vector<Job>& remaining() const { return remaining_; }
  // For a run whose plan has no jobs: how many cases there will be, or 0 if that is open.
  void expect(Index cases) { progress_.emplace(cases); }

  // Takes all the records of one kernel on one case.
  void add(const std::vector<Record>& records);
  // The times of decode steps, as JSON, for the results file.
  void set_steps(std::string steps) { steps_ = std::move(steps); }
  // Before anything else is printed.
  void clear_progress() { progress_->clear(); }

  // Calls `work`, which gives the device's last readings. However that ends, what has finished is
  // written. Gives the exit status.
  int conclude(const std::function<Facts()>& work);

  const Journal& journal() const { return journal_; }
  const Tally& tally() const { return tally_; }

 private:
  // Prints the summary even if a file cannot be written. Says whether all could.
  bool publish(const Journal::Ending& ending);

  OutputFlags output_;
  RunHeader header_;
  Obligations obligations_;
  Journal journal_;
  Tally tally_;
  std::vector<Job> remaining_;
  std::string steps_;
  Index failed_cases_ = 0;
  std::optional<Progress> progress_;
  Stopwatch watch_;
};

// Calls `start`, which finds the kernels and plans the run. If a kernel cannot be loaded or the
// device cannot be used, an earlier run's files are replaced with ones that say so.
void start_run(const std::string& command, const OutputFlags& output, const Selection& selection,
               const std::function<void()>& start);

// Those of the files that exist, so that no later step reads an earlier pass in them.
void replace_outputs(const OutputFlags& output, const RunHeader& header, const std::string& error);

// For --dry-run. Gives the exit status.
int print_jobs(Plan plan);

}  // namespace kvgate::harness
