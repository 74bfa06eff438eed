// A case that a check has derived from its trial's, with its inputs and its judge.
#pragma once

#include <functional>

#include "harness/checks/derive.hpp"
#include "harness/launch/trial.hpp"

namespace kvgate::harness {

// What a check did beyond a plain run, for the finding if only that makes the answer wrong.
struct Circumstance {
  std::string kind;
  std::string cause;
  std::string when;
};

class Variant {
 public:
  // `same`: it differs from the trial's case only in what the answer does not depend on.
  enum class Answer { same, own };

  // Throws NotSupported.
  Variant(Trial& trial, const Case& c, Answer answer);

  const Case& c() const { return case_; }
  const Prepared& prepared() const { return prepared_; }
  const Problem& problem() const { return prepared_.problem; }
  const Declaration& declaration() const { return prepared_.conventions.declaration; }
  // Whether the kernel promises the same bits for the same input.
  bool repeats_itself() const { return declaration().text("determinism") != "none"; }

  // Plans, runs and collects, in memory of its own.
  Problem execute(const LaunchOptions& options = {}) const;
  std::vector<std::uint64_t> digests(const Problem& after) { return expectation().digests(after); }

  // These throw Failure, with a finding that names the variant, if `after` is wrong.
  void require_pass(const Problem& after);
  void require_pass(const Problem& after, const Circumstance& circumstance);
  [[noreturn]] void fail(Finding finding) const;
  const Expectation& expectation();

 private:
  Trial& trial_;
  Case case_;
  Prepared prepared_;
  bool shares_answer_;
  std::unique_ptr<Expectation> own_expectation_;
};

// Every check that derives cases starts with this. A case that is wrong in a plain run fails for
// that cause, so that one bug gives one finding.
inline void require_right_baseline(Trial& trial) { trial.require_pass(trial.baseline_judgement()); }

// Calls `body`, and says whether it ended: a kernel may turn a call down as late as its run.
bool if_supported(const std::function<void()>& body);

// Runs and judges each of the cases that differs from the trial's and from those before it. Gives
// the number that the kernel supported, which it also adds to the notes.
Index run_variants(Trial& trial, const std::vector<Case>& cases, Variant::Answer answer);

}  // namespace kvgate::harness
