// How much of one kernel a run reached: pairs of its features, and its compiled variants.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "harness/results/record.hpp"
#include "harness/runner/run_targets.hpp"

namespace kvgate::harness {

class Reach {
 public:
  using FeaturePair = std::pair<std::string, std::string>;

  explicit Reach(const KernelUnderTest& subject) : subject_(subject) {}

  // Takes the records of one case.
  void note(const std::vector<Record>& records);

  const std::set<FeaturePair>& pairs_run(const std::string& op) { return pairs_[op]; }
  // The others of its listed features that some supported case has together, each with such a case.
  std::map<FeaturePair, std::string> pairs_missed(const std::string& op);

  // By mangled name, in how many cases.
  const std::map<std::string, Index>& launched() const { return launched_; }
  // The other kernels in its library. Nothing if cuobjdump is missing, or lists none.
  std::optional<std::set<std::string>> never_launched() const;

 private:
  const KernelUnderTest& subject_;
  std::map<std::string, std::set<FeaturePair>> pairs_;
  std::map<std::string, std::vector<Case>> samples_;  // By operator: cases that ran.
  std::map<std::string, Index> launched_;
};

}  // namespace kvgate::harness
