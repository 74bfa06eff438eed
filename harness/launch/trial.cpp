#include "harness/launch/trial.hpp"

#include <algorithm>

namespace kvgate::harness {

const Prepared& Trial::prepared() {
  if (!prepared_) prepared_ = kernel_.prepare(case_);
  return *prepared_;
}

const Expectation& Trial::expectation() {
  if (!expectation_) {
    expectation_ = case_.op().expect(prepared().problem, prepared().conventions.declaration,
                                     max_reference_flops);
  }
  return *expectation_;
}

const Problem& Trial::baseline() {
  if (!baseline_) baseline_ = Launch(kernel_, prepared()).execute();
  return *baseline_;
}

const Judgement& Trial::baseline_judgement() {
  if (!judgement_) {
    const auto& after = baseline();
    judgement_ = expectation().judge(prepared().problem, after);
  }
  return *judgement_;
}

void require_pass(const Judgement& judgement, Notes& notes) {
  notes.bound_share = std::max(notes.bound_share.value_or(0), judgement.bound_share);
  if (!judgement.finding) return;
  auto finding = *judgement.finding;
  finding.details.emplace("bound_share", judgement.bound_share);
  throw Failure(finding);
}

std::map<std::string, std::string> Trial::declaration_changes() const {
  if (!prepared_) return {};
  return prepared_->conventions.declaration.changes_from(kernel_.info().declaration);
}

void Trial::forget_baseline() {
  baseline_.reset();
  judgement_.reset();
}

}  // namespace kvgate::harness
