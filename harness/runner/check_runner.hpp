// Runs one kernel's checks in one worker at a time, and looks into what fails.
#pragma once

#include <deque>
#include <vector>

#include "harness/results/known/known_failures.hpp"
#include "harness/runner/attempt.hpp"
#include "harness/runner/fault_budget.hpp"

namespace kvgate::harness {

struct RunnerOptions {
  WorkerOptions worker = {};
  GuardMode guard = GuardMode::pages;
  bool repeat = true;          // Try the first failure of each cause again, and label it.
  bool first_failure = false;  // Leave out a case's remaining checks once one fails.
  std::shared_ptr<KnownFailures> known = {};
};

class CheckRunner {
 public:
  CheckRunner(const KernelUnderTest& subject, RunnerOptions options, FaultBudget& budget);

  const KernelUnderTest& subject() const { return subject_; }
  // A record for each of the job's checks.
  std::vector<Record> run(const Job& job);

 private:
  // Says whether the worker was lost.
  bool run_check(const Job& job, Record& record);
  // A known failure's fault, and those of its trace, are outside the kernel's budget.
  void account_for_fault(const Job& job, Record& record);
  // Gives the number of faults that it caused.
  Index trace(const Job& job, Record& record);
  bool excuse(Record& record, bool faulted) const;
  void label_repeats(const Job& job, Record& record, const std::deque<SuiteEntry>& earlier);
  // Whether the failure comes again in a fresh worker that has run these first.
  bool fails_after(const std::deque<SuiteEntry>& earlier, const Job& job, const Record& failure);
  std::string again(const Record& record, const std::deque<SuiteEntry>& earlier = {}) const;

  const KernelUnderTest& subject_;
  RunnerOptions options_;
  FaultBudget& budget_;
  Worker worker_;
  std::deque<SuiteEntry> history_;  // The last cases that the worker's process ran.
};

}  // namespace kvgate::harness
