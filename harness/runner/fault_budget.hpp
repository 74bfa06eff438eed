// What the threads of a run share about failures: how many faults each kernel may still cause, and
// which causes have been looked into.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "harness/devices/memory/guarding.hpp"
#include "harness/results/record.hpp"

namespace kvgate::harness {

// Faults are counted per kernel and operator, which a record names.
class FaultBudget {
 public:
  static constexpr Index max_hangs = 3;
  // A trace makes the kernel fault twice more: to find the buffer, and to find the distance.
  static constexpr Index faults_of_a_trace = 2;

  explicit FaultBudget(Index max_faults) : max_faults_(max_faults) {}

  void note_fault(const Record& record, bool hang = false);
  // Known failures have a budget of their own. Once guard pages have caught that many, the checks
  // that they cover run with canaries.
  void note_known_fault(const Record& record, bool trapped);
  bool has_spent_known_traps(const Record& record);

  // Why the kernel is to run no more cases of this operator, or nothing.
  std::string why_stopped(const Record& record);
  // The first fault is traced even if other threads have spent the budget meanwhile.
  bool may_trace(const Record& record);

  void note_trap(const Record& record, const Trap& trap);
  // The trap that last caught this kernel.
  std::optional<Trap> likely_trap(const Record& record);

  // True once for each cause of failure.
  bool claim_cause(const Record& failure);

 private:
  struct Account {
    Index faults = 0;
    Index hangs = 0;
    Index known_traps = 0;
    bool traced = false;
    std::optional<Trap> trap = {};
  };

  Account& account(const Record& record) { return accounts_[{record.kernel, record.op()}]; }

  Index max_faults_;
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, Account> accounts_;
  std::set<std::string> causes_;
};

}  // namespace kvgate::harness
