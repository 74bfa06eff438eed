// One kernel on one case, with what its checks share: the inputs, the reference and a first run.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "harness/launch/launch.hpp"
#include "harness/launch/notes.hpp"

namespace kvgate::harness {

// Notes the share of the bound, and throws Failure if there is a finding.
void require_pass(const Judgement& judgement, Notes& notes);

class Trial {
 public:
  // A check of a larger case has the reference for a sample of its heads.
  static constexpr double max_reference_flops = 2e10;

  using FindKernel = std::function<Kernel&(const Case&)>;

  Trial(Kernel& kernel, Case c, FindKernel find = {})
      : kernel_(kernel), case_(std::move(c)), find_(std::move(find)) {}

  Kernel& kernel() const { return kernel_; }
  // The same library's kernel for a case of another operator. Throws NotSupported.
  Kernel& kernel_for(const Case& c) const { return find_(c); }
  Device& device() const { return kernel_.context().device; }
  const Case& c() const { return case_; }

  // Each is made when it is first asked for.
  const Prepared& prepared();
  const Expectation& expectation();
  // The problem after one plain run, and the reference's judgement of that.
  const Problem& baseline();
  const Judgement& baseline_judgement();

  void require_pass(const Judgement& judgement) { harness::require_pass(judgement, notes_); }
  // Upholds the judgement of a run of a problem that has this case's answer.
  void judge(const Problem& before, const Problem& after) {
    require_pass(expectation().judge(before, after));
  }

  // What `query` changed for the case, if it has been prepared.
  std::map<std::string, std::string> declaration_changes() const;

  Notes& notes() { return notes_; }
  // The next check makes its own first run.
  void forget_baseline();

 private:
  Kernel& kernel_;
  Case case_;
  FindKernel find_;
  std::optional<Prepared> prepared_;
  std::unique_ptr<Expectation> expectation_;
  std::optional<Problem> baseline_;
  std::optional<Judgement> judgement_;
  Notes notes_;
};

}  // namespace kvgate::harness
