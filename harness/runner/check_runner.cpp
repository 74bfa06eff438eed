#include "harness/runner/check_runner.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <utility>

#include "harness/checks/check.hpp"
#include "harness/core/error.hpp"
#include "harness/core/text.hpp"
#include "harness/runner/trace.hpp"
#include "harness/workers/sanitizer.hpp"

namespace kvgate::harness {
namespace {

constexpr std::size_t max_history = 16;

// Tells a Python worker to guard PyTorch's own tensors too, unless the user has said otherwise.
RunnerOptions guarding_torch(RunnerOptions options) {
  const char* const variable = "KVGATE_GUARD_TORCH";
  if (options.worker.device.type == KVGATE_CUDA && std::getenv(variable) == nullptr) {
    options.worker.environment.emplace(variable, "1");
  }
  return options;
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
      const bool spared = options_.known && options_.known->spare(record);
      if (spared || run_check(job, record)) {
        skip(common, fmt::format("the worker was lost in the {} check", check));
        if (record.verdict == Verdict::known_failure) {
          common.verdict = record.verdict;
          common.reason = fmt::format("not run, since the {} check is known to fault", check);
        }
      }
    } else {
      excuse(record, false);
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

bool CheckRunner::run_check(const Job& job, Record& record) {
  if (Checks::find(record.check).traits().sanitized) {
    attempt(record, [&] {
      return run_sanitized({subject_.spec, options_.worker, {job.entry.c}, record.check});
    });
    excuse(record, false);
    return false;
  }
  const bool lost =
      attempt(record, [&] { return worker_.check(job.entry.c, record.check, {options_.guard}); });
  if (!record.finding) return false;

  const auto earlier = history_;
  if (lost) {
    history_.clear();
    account_for_fault(job, record);
  } else {
    excuse(record, false);
  }
  if (record.verdict == Verdict::known_failure) return lost;
  const bool affordable = !lost || budget_.why_stopped(record).empty();
  if (options_.repeat && record.repeats.empty() && affordable && budget_.claim_cause(record)) {
    label_repeats(job, record, earlier);
  }
  return lost;
}

void CheckRunner::account_for_fault(const Job& job, Record& record) {
  if (excuse(record, true)) return;
  // Whether it is a known failure may depend on the kind that the trace finds.
  const bool in_doubt = options_.known && options_.known->cover(record);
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
  if (excuse(record, true)) return;
  if (in_doubt) budget_.note_fault(record, hang);
  for (Index i = 0; i < traced; ++i) budget_.note_fault(record);
}

bool CheckRunner::excuse(Record& record, bool faulted) const {
  return options_.known && options_.known->excuse(record, faulted);
}

Index CheckRunner::trace(const Job& job, Record& record) {
  Index faults = 0;
  const auto traced = trace_fault(
      {worker_, job.entry.c, record.check, budget_.likely_trap(record), [&] { ++faults; }});
  worker_.stop();
  if (traced.trap) budget_.note_trap(record, *traced.trap);
  if (traced.finding) record.finding = traced.finding;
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
  return command_line("check", cases, subject_, options_.worker.device, more);
}

}  // namespace kvgate::harness
