#include "harness/runner/judge_run.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/cases/operator.hpp"
#include "harness/core/machine.hpp"
#include "harness/core/threads.hpp"

namespace kvgate::harness {
namespace {

// Each keeps a process, and on a GPU a context, until its heat has been timed.
constexpr std::size_t candidates_a_heat = 24;

void rule_out(Candidate& candidate, Verdict verdict, std::string reason) {
  if (!candidate.in_the_running()) return;
  candidate.verdict = verdict;
  candidate.reason = std::move(reason);
}

void take_verdict(Candidate& candidate, const Record& record) {
  if (record.finding && candidate.in_the_running()) candidate.failure = record;
  rule_out(candidate, record.verdict, record.finding ? record.finding->message : record.reason);
}

// A declaration widens the error bound, and a candidate must not choose to be judged in 8 bits.
void take_declaration(Candidate& candidate, const KernelUnderTest& subject, const Case& c,
                      const Record& record) {
  auto changes = record.declaration;
  changes.merge(std::ranges::find(subject.kernels, c.op().name(), &KernelInfo::op)
                    ->declaration.changes_from({}));
  const auto allowed = Declaration().with(subject.spec.declared);
  for (const auto& [key, value] : parse_pairs("scores=fp8_mma,probabilities=e4m3,q_scaling=int8")) {
    const bool chosen =
        changes.contains(key) && changes[key] == value && allowed.text(key) != value;
    if (!chosen || c.op().lay_out(c, {}).work.fp8_products) continue;
    rule_out(candidate, Verdict::fail,
             fmt::format("lower precision: it declares {0}={1} for 16-bit inputs; to allow that, "
                         "give --declare {0}={1}",
                         key, value));
  }
  candidate.declaration.merge(changes);
}

void check_candidate(Candidate& candidate, const RunTargets& own, const JudgeOptions& options,
                     Index side_by_side) {
  const auto& subject = own.subjects.front();
  auto plan = plan_checks(own, options.checked, {}, !own.worker.exclusive);
  auto running = options.checking.runner;
  running.worker = own.worker;
  running.repeat = false;
  running.first_failure = true;
  FaultBudget budget(
      options.checking.max_faults.value_or(default_max_faults(own.worker.device.type)));
  CheckRunner runner(subject, share_cores(running, side_by_side), budget);
  for (const auto& job : plan.jobs) {
    const auto records = runner.run(job);
    plan.obligations.note(records);
    for (const auto& record : records) {
      if (record.verdict != Verdict::unsupported) take_verdict(candidate, record);
      if (record.verdict == Verdict::pass)
        take_declaration(candidate, subject, job.entry.c, record);
    }
    if (!candidate.in_the_running()) return;
    const bool ran = std::ranges::count(records, Verdict::pass, &Record::verdict) > 0;
    ++(ran ? candidate.cases_passed : candidate.cases_declined);
  }
  for (const auto& sentence : plan.obligations.unmet())
    rule_out(candidate, Verdict::not_run, "not checked: " + sentence);
}

// For each that is still in the running. What goes wrong is that candidate's alone.
void for_each_candidate(std::span<Candidate> candidates, Index side_by_side,
                        const std::function<void(Index)>& work) {
  in_threads(std::ssize(candidates), side_by_side, [&](Index i) {
    try {
      if (candidates[i].in_the_running()) work(i);
    } catch (const BadInput& error) {
      rule_out(candidates[i], Verdict::fail, error.what());
    } catch (const Failure& failure) {
      rule_out(candidates[i], Verdict::fail, failure.finding.message);
    } catch (const CannotRun& error) {
      rule_out(candidates[i], Verdict::not_run, error.what());
    }
  });
}

// One that declined a case which another runs would win by doing less.
void require_same_cases(std::span<Candidate> candidates) {
  std::set<std::string> cases;
  for (const auto& candidate : candidates) {
    if (!candidate.in_the_running()) continue;
    for (const auto& record : candidate.timings) cases.insert(record.case_id);
  }
  for (auto& candidate : candidates) {
    for (const auto& id : cases) {
      if (std::ranges::count(candidate.timings, id, &Record::case_id) == 0)
        rule_out(candidate, Verdict::unsupported, "it declines a case that others run: " + id);
    }
    if (cases.empty()) rule_out(candidate, Verdict::unsupported, "it takes no case of --time");
  }
}

void run_heat(std::span<Candidate> candidates, const RunTargets& machine,
              const JudgeOptions& options) {
  const Index usual = machine.worker.exclusive ? 1 : usable_cores();
  const Index side_by_side = std::min(
      options.checking.workers > 0 ? options.checking.workers : usual, std::ssize(candidates));
  std::vector<RunTargets> loaded(candidates.size());
  for_each_candidate(candidates, side_by_side, [&](Index i) {
    loaded[i] = targets_on(machine, candidates[i].kernel, options.request);
    if (loaded[i].subjects.size() > 1)
      throw BadInput("it has {} kernels; name one with --entry", loaded[i].subjects.size());
  });
  for_each_candidate(candidates, side_by_side, [&](Index i) {
    check_candidate(candidates[i], loaded[i], options, side_by_side);
    if (!candidates[i].in_the_running()) loaded[i] = {};
  });

  auto finalists = machine;
  std::map<std::string, Candidate*> by_label;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    if (!candidates[i].in_the_running()) continue;
    finalists.subjects.push_back(loaded[i].subjects.front());
    by_label[finalists.subjects.back().label = candidates[i].file] = &candidates[i];
  }
  if (by_label.empty()) return;
  const BenchOptions timing{machine.worker, 1, options.samples, options.checking.max_faults};
  run_timings(plan_timings(finalists, options.timed).jobs, timing, *machine.probe,
              [&](const std::vector<Record>& records) {
                for (auto record : records) {
                  auto& candidate = *by_label.at(record.kernel);
                  if (record.verdict == Verdict::unsupported) continue;
                  if (record.finding) {
                    record.finding->message.insert(0, "right while checked, but not while timed: ");
                  }
                  take_verdict(candidate, record);
                  if (!record.timing) continue;
                  const auto subject =
                      std::ranges::find(finalists.subjects, record.kernel, &KernelUnderTest::label);
                  take_declaration(candidate, *subject, Case::parse(record.case_id), record);
                  candidate.timings.push_back(record);
                }
              });
}

}  // namespace

double Candidate::time_us() const {
  double logs = 0;
  for (const auto& record : timings) logs += std::log(record.timing->median_us());
  return std::exp(logs / static_cast<double>(timings.size()));
}

Facts judge_candidates(std::span<Candidate> candidates, const JudgeOptions& options) {
  const auto machine = find_device(options.request);
  // A mistake in these is the user's, and must not be blamed on each candidate.
  for (const auto& selection : {options.checked, options.timed})
    require_matches(selection, select(selection, {machine.worker.device.type}).entries);
  for (std::size_t first = 0; first < candidates.size(); first += candidates_a_heat) {
    run_heat(candidates.subspan(first, std::min(candidates_a_heat, candidates.size() - first)),
             machine, options);
  }
  require_same_cases(candidates);
  return machine.device_facts;
}

}  // namespace kvgate::harness
