// What is kept of a run's records: counts, and one example of each finding.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include <set>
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
  bool has_record(const std::string& op, const std::string& check) const {
    return checks_.contains({op, check});
  }
  const std::vector<FindingGroup>& findings() const { return findings_; }
  // How many cases were unsupported or not run for each reason, as "kernel: reason".
  const std::map<std::string, Index>& reasons(Verdict verdict) const {
    return verdict == Verdict::unsupported ? unsupported_ : not_run_;
  }
  // What the user named or a kernel declared, and that has no passing record.
  void set_unchecked(std::vector<std::string> sentences) { unchecked_ = std::move(sentences); }
  const std::vector<std::string>& unchecked() const { return unchecked_; }
  // Of bounds that would let a plainly wrong answer pass, as "operator: why".
  const std::set<std::string>& lax_bounds() const { return lax_bounds_; }

  // By kernel: the most shared memory that a watched block took, and the GPUs that lack it.
  const std::map<std::string, std::pair<Index, std::string>>& large_blocks() const {
    return large_blocks_;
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
  std::vector<std::string> unchecked_;
  std::set<std::string> lax_bounds_;
  std::map<std::string, std::pair<Index, std::string>> large_blocks_;
  std::set<std::pair<std::string, std::string>> checks_;
};

}  // namespace kvgate::harness
