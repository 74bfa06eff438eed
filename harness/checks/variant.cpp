#include "harness/checks/variant.hpp"

#include <algorithm>

namespace kvgate::harness {

Variant::Variant(Trial& trial, const Case& c, Answer answer)
    : trial_(trial),
      case_(c),
      prepared_(c == trial.c() ? trial.prepared() : trial.kernel().prepare(c)),
      // The error bound follows the declaration, which the kernel may change from call to call.
      shares_answer_((answer == Answer::same || c == trial.c()) &&
                     declaration() == trial.prepared().conventions.declaration) {}

const Expectation& Variant::expectation() {
  if (shares_answer_) return trial_.expectation();
  if (!own_expectation_) {
    own_expectation_ = case_.op().expect(problem(), declaration(), Trial::max_reference_flops);
  }
  return *own_expectation_;
}

Problem Variant::execute(const LaunchOptions& options) const try {
  return Launch(trial_.kernel(), prepared_, options).execute();
} catch (const Failure& failure) {
  fail(failure.finding);
}

void Variant::require_pass(const Problem& after) try {
  trial_.require_pass(expectation().judge(problem(), after));
} catch (const Failure& failure) {
  fail(failure.finding);
}

void Variant::require_pass(const Problem& after, const Circumstance& circumstance) try {
  trial_.require_pass(expectation().judge(problem(), after));
} catch (const Failure& failure) {
  require_pass(execute());
  const auto& [kind, cause, when] = circumstance;
  Finding finding{kind, cause, fmt::format("{}: {}, {}", cause, when, failure.finding.message),
                  failure.finding.details};
  finding.details["symptom"] = failure.finding.kind;
  fail(std::move(finding));
}

void Variant::fail(Finding finding) const {
  if (case_ != trial_.c()) {
    finding.message += "; with " + differences(case_, trial_.c());
    finding.details["variant"] = case_.id();
  }
  throw Failure(std::move(finding));
}

bool if_supported(const std::function<void()>& body) try {
  body();
  return true;
} catch (const NotSupported&) {
  return false;
}

Index run_variants(Trial& trial, const std::vector<Case>& cases, Variant::Answer answer) {
  Index count = 0;
  for (auto c = cases.begin(); c != cases.end(); ++c) {
    if (*c == trial.c() || std::find(cases.begin(), c, *c) != c) continue;
    count += if_supported([&] {
      Variant variant(trial, *c, answer);
      variant.require_pass(variant.execute());
    });
  }
  std::get<Index>(trial.notes().facts.emplace("variants", Index{0}).first->second) += count;
  return count;
}

}  // namespace kvgate::harness
