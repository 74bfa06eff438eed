#include "harness/runner/fault_budget.hpp"

#include <fmt/core.h>

#include <utility>

#include "harness/results/tally.hpp"

namespace kvgate::harness {

void FaultBudget::note_fault(const Record& record, bool hang) {
  const std::scoped_lock lock(mutex_);
  ++account(record).faults;
  if (hang) ++account(record).hangs;
}

void FaultBudget::note_known_fault(const Record& record, bool trapped) {
  const std::scoped_lock lock(mutex_);
  if (trapped) account(record).known_traps += 1 + faults_of_a_trace;
}

bool FaultBudget::has_spent_known_traps(const Record& record) {
  const std::scoped_lock lock(mutex_);
  return account(record).known_traps >= max_faults_;
}

std::string FaultBudget::why_stopped(const Record& record) {
  const std::scoped_lock lock(mutex_);
  if (account(record).hangs >= max_hangs) return fmt::format("stopped after {} hangs", max_hangs);
  if (account(record).faults < max_faults_) return "";
  return fmt::format("stopped at the limit of --max-faults {}", max_faults_);
}

bool FaultBudget::may_trace(const Record& record) {
  const std::scoped_lock lock(mutex_);
  const bool first = !std::exchange(account(record).traced, true);
  return (first ? 1 : account(record).faults) + faults_of_a_trace <= max_faults_;
}

void FaultBudget::note_trap(const Record& record, const Trap& trap) {
  const std::scoped_lock lock(mutex_);
  account(record).trap = trap;
}

std::optional<Trap> FaultBudget::likely_trap(const Record& record) {
  const std::scoped_lock lock(mutex_);
  return account(record).trap;
}

bool FaultBudget::claim_cause(const Record& failure) {
  const std::scoped_lock lock(mutex_);
  return causes_.insert(cause_key(failure)).second;
}

}  // namespace kvgate::harness
