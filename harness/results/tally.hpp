// What is kept of a run's records: counts, and one example of each finding.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "harness/core/integers.hpp"
#include "harness/core/text.hpp"
#include "harness/results/record.hpp"

namespace kvgate::harness {

enum ExitStatus { exit_passed = 0, exit_finding = 1, exit_bad_input = 2, exit_not_run = 3 };

// Failures with one cause.
struct FindingGroup {
  Record example;
  Index cases = 0;
  Pairs shared = {};  // The axis values that all of them have, defaults aside.
};

// Failures with the same key have one cause.
std::string cause_key(const Record& failure);

class Tally {
 public:
  // Of one kernel on one operator.
  struct Coverage {
    Index cases = 0;
    Index passed = 0;
    Index failed = 0;
    Index known = 0;
    Index unsupported = 0;
    Index not_run = 0;
    double bound_share = 0;  // The largest of any check that passed.
  };
  using KernelAndOperator = std::pair<std::string, std::string>;

  // Takes all the records of one kernel on one case, and gives the findings that are new.
  std::vector<Record> add(const std::vector<Record>& records);

  Index count(Verdict verdict) const { return counts_.at(static_cast<std::size_t>(verdict)); }
  const std::map<KernelAndOperator, Coverage>& coverage() const { return coverage_; }
  const std::vector<FindingGroup>& findings() const { return findings_; }
  // How many cases were unsupported or not run for each reason, as "kernel: reason".
  const std::map<std::string, Index>& reasons(Verdict verdict) const {
    return verdict == Verdict::unsupported ? unsupported_ : not_run_;
  }
  ExitStatus exit_status() const;

 private:
  // Says whether the finding is new.
  bool group(const Record& failure);

  std::array<Index, verdict_names.size()> counts_{};
  std::map<KernelAndOperator, Coverage> coverage_;
  std::vector<FindingGroup> findings_;
  std::map<std::string, std::size_t> group_of_cause_;
  std::map<std::string, Index> unsupported_;
  std::map<std::string, Index> not_run_;
};

}  // namespace kvgate::harness
