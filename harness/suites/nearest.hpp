// Finds a case that a kernel supports, as near as may be to one that it does not.
#pragma once

#include <deque>
#include "harness/suites/suite.hpp"

namespace kvgate::harness {

// For the cases of one operator.
class NearestSupported {
 public:
  using Keeps = std::function<bool(const Case&)>;

  explicit NearestSupported(const SuiteContext& context) : context_(context) {}

  // A supported case to start from.
  void remember(const Case& c);

  // `keeps` says whether a valid case still has what matters of the wanted one.
  std::optional<Case> find(const Case& wanted, const Keeps& keeps);

 private:
  // Takes on the wanted values, one or two at a time, for as long as the kernel allows.
  Case approach(Case from, const Case& wanted) const;
  // Changes values until the kernel agrees. A refusal that is new counts as progress.
  std::optional<Case> search(const Case& start, const Keeps& keeps) const;

  const SuiteContext& context_;
  std::deque<Case> anchors_;
  int failed_searches_ = 0;
};

}  // namespace kvgate::harness
