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
  std::vector<KnownFailure> known = {};
  bool adopting = false;  // Every failure is about to become a known one.
};

class CheckRunner {
 public:
  CheckRunner(const KernelUnderTest& subject, RunnerOptions options, FaultBudget& budget);

  const KernelUnderTest& subject() const { return subject_; }
  // A record for each of the job's checks.
  std::vector<Record> run(const Job& job);

 private:
  // What a known fault means for the other checks of its case.
  struct KnownFault {
    Record first;
    bool trapped;  // A guard page caught it, so the others run without.
  };

  // Says whether the worker was lost.
  bool run_check(const Job& job, Record& record);
  // A known failure's fault, and those of its trace, are outside the kernel's budget.
  void account_for_fault(const Job& job, Record& record);
  // Gives the number of faults that it caused.
  Index trace(const Job& job, Record& record);
  // Makes the record a known failure if it is one, and says whether it did.
  bool excuse(Record& record) const;
  bool is_covered(const Record& record) const;
  // After a check has cost the worker: what the rest of the case's records start as.
  void go_on_after(const Record& lost, Record& rest);
  GuardMode guard_for(const Record& record) const;
  void label_repeats(const Job& job, Record& record, const std::deque<SuiteEntry>& earlier);
  // Whether the failure comes again in a fresh worker that has run these first.
  bool fails_after(const std::deque<SuiteEntry>& earlier, const Job& job, const Record& failure);
  std::string again(const Record& record, const std::deque<SuiteEntry>& earlier = {}) const;

  const KernelUnderTest& subject_;
  RunnerOptions options_;
  FaultBudget& budget_;
  Worker worker_;
  std::optional<KnownFault> known_fault_;  // Of the case in hand.
  std::deque<SuiteEntry> history_;         // The last cases that the worker's process ran.
};

}  // namespace kvgate::harness
