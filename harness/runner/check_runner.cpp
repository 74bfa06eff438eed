#include "harness/runner/check_runner.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <utility>

#include "harness/checks/check.hpp"
#include "harness/core/error.hpp"
#include "harness/core/text.hpp"
#include "harness/results/tally.hpp"
#include "harness/runner/trace.hpp"
#include "harness/workers/sanitizer.hpp"

namespace kvgate::harness {
namespace {

constexpr std::size_t max_history = 16;

// Tells a Python worker to guard PyTorch's own tensors too, unless the user has said otherwise.
RunnerOptions guarding_torch(RunnerOptions options) {
  if (options.worker.device.type == KVGATE_CUDA && std::getenv(guard_torch_variable) == nullptr) {
    options.worker.environment.emplace(guard_torch_variable, "1");
  }
  return options;
}

bool is_trapped(const Finding& finding) {
  return finding.kind == "out_of_bounds_read" || finding.kind == "use_after_free" ||
         finding.kind == "wrong_device";
}

void skip(Record& record, std::string reason) {
  record.verdict = Verdict::not_run;
  record.reason = std::move(reason);
}

}  // namespace

CheckRunner::CheckRunner(const KernelUnderTest& subject, RunnerOptions options, FaultBudget& budget)
    : subject_(subject),
      options_(guarding_torch(std::move(options))),
      budget_(budget),
      worker_(subject.spec, options_.worker) {}

std::vector<Record> CheckRunner::run(const Job& job) {
  known_fault_.reset();
  auto common = blank_record(job, "", options_.worker.device);
  if (auto why = budget_.why_stopped(common); !why.empty()) {
    skip(common, std::move(why));
  } else if (attempt_support(common, job, worker_)) {
    budget_.note_fault(common, common.finding->kind == "hang");
  }
  const bool supported = common.verdict == Verdict::pass;

  std::vector<Record> records;
  for (const auto& check : job.entry.checks) {
    auto& record = records.emplace_back(common);
    record.check = check;
    common.seconds = 0;
    if (record.verdict == Verdict::pass) {
      if (run_check(job, record)) go_on_after(record, common);
    } else {
      excuse(record);
    }
    if (record.finding && record.again.empty()) record.again = again(record);
    if (record.finding && options_.first_failure) break;
  }
  if (supported &&
      std::ranges::none_of(records, [](const auto& r) { return r.finding.has_value(); })) {
    history_.push_back(job.entry);
    if (history_.size() > max_history) history_.pop_front();
  }
  return records;
}

void CheckRunner::go_on_after(const Record& lost, Record& rest) {
  if (lost.verdict != Verdict::known_failure && !options_.adopting) {
    return skip(rest, fmt::format("the worker was lost in the {} check", lost.check));
  }
  const bool trapped = is_trapped(*lost.finding);
  if (lost.verdict == Verdict::known_failure) budget_.note_known_fault(lost, trapped);
  if (!known_fault_ || trapped) known_fault_ = {lost, trapped};
  if (trapped || lost.check != "values") return;
  rest.verdict = Verdict::known_failure;
  rest.reason = "not run: it starts with the plain run, which is known to lose its worker";
}

GuardMode CheckRunner::guard_for(const Record& record) const {
  const bool tripped = known_fault_ ? known_fault_->trapped
                                    : budget_.has_spent_known_traps(record) && is_covered(record);
  return tripped ? GuardMode::canary : options_.guard;
}

bool CheckRunner::run_check(const Job& job, Record& record) {
  if (Checks::find(record.check).traits().sanitized) {
    attempt(record, [&] {
      return run_sanitized({subject_.spec, options_.worker, {job.entry.c}, record.check});
    });
    excuse(record);
    return false;
  }
  const GuardMode guard = guard_for(record);
  const bool lost =
      attempt(record, [&] { return worker_.check(job.entry.c, record.check, {guard}); });
  if (guard != options_.guard)
    record.facts["guard"] = "canary, since guard pages are known to trip";
  if (!record.finding) return false;

  const auto earlier = history_;
  if (lost) {
    history_.clear();
    account_for_fault(job, record);
  } else {
    excuse(record);
  }
  if (record.verdict == Verdict::known_failure) return lost;
  const bool affordable = !lost || budget_.why_stopped(record).empty();
  if (options_.repeat && record.repeats.empty() && affordable && budget_.claim_cause(record)) {
    label_repeats(job, record, earlier);
  }
  return lost;
}

void CheckRunner::account_for_fault(const Job& job, Record& record) {
  if (excuse(record)) return;
  // Whether it is a known failure may depend on the kind that the trace finds.
  const bool in_doubt = is_covered(record) || (known_fault_ && !options_.adopting);
  const bool hang = record.finding->kind == "hang";
  if (!in_doubt) budget_.note_fault(record, hang);
  // Canary mode promises to set no trap.
  const bool traceable =
      record.finding->kind == "illegal_access" && options_.guard == GuardMode::pages;
  Index traced = 0;
  if (traceable && (in_doubt || budget_.may_trace(record))) {
    traced = trace(job, record);
  } else if (traceable) {
    record.finding->message += "; --max-faults left no room to trace it to a buffer";
  }
  if (excuse(record)) return;
  if (in_doubt) budget_.note_fault(record, hang);
  for (Index i = 0; i < traced; ++i) budget_.note_fault(record);
}

bool CheckRunner::excuse(Record& record) const {
  const KnownFailure* entry = explanation_of(record, options_.known);
  // Most checks meet the fault of a plain run again.
  if (entry == nullptr && record.finding && known_fault_ &&
      cause_key(known_fault_->first) == cause_key(record)) {
    entry = explanation_of(known_fault_->first, options_.known);
  }
  if (entry == nullptr) return false;
  record.verdict = Verdict::known_failure;
  record.reason = entry->why();
  return true;
}

bool CheckRunner::is_covered(const Record& record) const {
  return std::ranges::any_of(options_.known,
                             [&](const auto& entry) { return entry.covers(record); });
}

Index CheckRunner::trace(const Job& job, Record& record) {
  Index faults = 0;
  const auto traced = trace_fault(
      {worker_, job.entry.c, record.check, budget_.likely_trap(record), [&] { ++faults; }});
  worker_.stop();
  if (traced.trap) budget_.note_trap(record, *traced.trap);
  if (traced.finding) {
    auto traceback = record.finding->details.extract("traceback");
    record.finding = traced.finding;
    record.finding->details.insert(std::move(traceback));
  }
  if (traced.faults_unguarded) {
    const auto& hint = Checks::find(record.check).traits().crash_hint;
    record.finding->kind = "crash";
    record.finding->message = fmt::format("crash: {}, not near any buffer{}{}",
                                          record.finding->cause, hint.empty() ? "" : "; ", hint);
  }
  if (traced.finding || traced.faults_unguarded) record.repeats = "every time";
  return faults;
}

void CheckRunner::label_repeats(const Job& job, Record& record,
                                const std::deque<SuiteEntry>& earlier) {
  // A hang takes the whole time limit each time.
  const int tries = record.finding->kind == "hang" ? 2 : 3;
  int failures = 1;
  for (int i = 1; i < tries; ++i) failures += fails_after({}, job, record) ? 1 : 0;
  record.repeats =
      failures == tries ? "every time" : fmt::format("{} in {} tries", failures, tries);

  // Most state that outlives a case comes from the one just before it.
  for (std::size_t count = 1; failures == 1 && count < 4 * earlier.size(); count *= 4) {
    const auto kept = static_cast<std::ptrdiff_t>(std::min(count, earlier.size()));
    const std::deque last(earlier.end() - kept, earlier.end());
    if (!fails_after(last, job, record)) continue;
    std::vector<std::string> ids;
    ids.reserve(last.size());
    for (const auto& entry : last) ids.push_back(entry.c.id());
    record.repeats = "only after earlier cases";
    record.finding->details["earlier_cases"] = join(ids, " ");
    record.again = again(record, last);
    break;
  }
  worker_.stop();
  history_.clear();
}

bool CheckRunner::fails_after(const std::deque<SuiteEntry>& earlier, const Job& job,
                              const Record& failure) {
  worker_.stop();
  Record record;
  const auto run = [&](const Case& c, const std::string& check) {
    record = {};
    if (attempt(record, [&] { return worker_.check(c, check, {options_.guard}); })) {
      budget_.note_fault(failure);
    }
  };
  for (const auto& entry : earlier) {
    for (const auto& check : entry.checks) run(entry.c, check);
  }
  run(job.entry.c, failure.check);
  return record.finding.has_value();
}

std::string CheckRunner::again(const Record& record, const std::deque<SuiteEntry>& earlier) const {
  std::vector<std::string> cases;
  std::set<std::string> checks{record.check};
  for (const auto& entry : earlier) {
    cases.push_back(entry.c.id());
    checks.insert(entry.checks.begin(), entry.checks.end());
  }
  cases.push_back(record.case_id);
  std::vector<std::string> more{"--check", join({checks.begin(), checks.end()}, ",")};
  if (!earlier.empty()) more.insert(more.end(), {"--jobs", "1"});
  if (options_.guard == GuardMode::canary) more.insert(more.end(), {"--guard", "canary"});
  if (record.finding->kind == "required") more.insert(more.end(), {"--require", "*"});
  return command_line("check", cases, subject_, options_.worker, more);
}

}  // namespace kvgate::harness
