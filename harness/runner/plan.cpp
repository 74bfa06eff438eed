#include "harness/runner/plan.hpp"

#include <algorithm>

#include <unordered_map>
#include "harness/cases/operator.hpp"
#include "harness/core/fingerprint.hpp"
#include "harness/runner/compile_order.hpp"

namespace kvgate::harness {
namespace {

constexpr std::uintmax_t max_hashed_bytes = 1U << 28;

// What one kernel's `query` says of cases. Each is asked once.
class Support {
 public:
  explicit Support(const KernelUnderTest& subject) : subject_(subject) {}

  std::vector<std::string> why_unsupported(const std::vector<Case>& cases) {
    std::vector<std::string*> answers;
    std::vector<std::string*> awaited;
    std::vector<Case> asked;
    for (const Case& c : cases) {
      const auto [known, fresh] = reasons_.try_emplace(c.id());
      answers.push_back(&known->second);
      if (fresh) awaited.push_back(&known->second), asked.push_back(c);
    }
    try {
      const auto reasons = asked.empty() ? std::vector<std::string>()
                                         : subject_.query_worker->why_unsupported(asked);
      for (std::size_t i = 0; i < asked.size(); ++i) *awaited[i] = reasons.at(i);
    } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): the case itself will show it.
    }
    std::vector<std::string> reasons(cases.size());
    std::ranges::transform(answers, reasons.begin(),
                           [](const std::string* answer) { return *answer; });
    return reasons;
  }

  void note_declined(std::vector<Job>& jobs) {
    std::vector<Case> cases;
    cases.reserve(jobs.size());
    for (const auto& job : jobs) cases.push_back(job.entry.c);
    const auto reasons = why_unsupported(cases);
    for (std::size_t i = 0; i < jobs.size(); ++i) jobs[i].declined = reasons[i];
  }

 private:
  const KernelUnderTest& subject_;
  std::unordered_map<std::string, std::string> reasons_;
};

SuiteContext context_for(const RunTargets& targets,
                         const std::vector<const KernelUnderTest*>& subjects) {
  SuiteContext context{targets.worker.device.type};
  const auto operators = Operators::names();
  for (const auto* subject : subjects) {
    for (const auto& info : subject->kernels) {
      if (std::ranges::count(operators, info.op) > 0) context.features[info.op] = info.features;
    }
  }
  return context;
}

std::vector<Job> jobs_of(const KernelUnderTest& subject, const Selection& selection,
                         const Selected& selected) {
  std::vector<Job> jobs;
  for (const auto& entry : selected.entries) {
    const Job job{&subject, entry, matches_any(selection.required, entry)};
    const bool wanted =
        job.required || entry.name == named_by_id || subject.implements(entry.c.op().name());
    if (wanted && !entry.checks.empty()) jobs.push_back(job);
  }
  return jobs;
}

void keep_shard(std::vector<Job>& jobs, const Shard& shard) {
  if (shard.count == 1) return;
  std::erase_if(jobs,
                [&](const Job& job) { return shard_of(job.entry, shard.count) != shard.index; });
}

}  // namespace

Plan plan_checks(const RunTargets& targets, const Selection& selection,
                 std::optional<Index> max_compile_keys, bool keep_warm) {
  Plan plan{.shard = selection.shard};
  plan.obligations.add_named(targets, selection);
  std::vector<SuiteEntry> entries;
  std::vector<Job> of_every_shard;
  for (const auto& subject : targets.subjects) {
    Support support(subject);
    auto context = context_for(targets, {&subject});
    context.why_unsupported = [&](const auto& cases) { return support.why_unsupported(cases); };
    context.only_listed =
        selection.filters.empty() && selection.required.empty() && selection.workload.empty();
    const auto selected = select(selection, context);
    plan.suites = selected.suites;
    plan.obligations.add_selected(subject, selection, selected);
    for (const auto& [what, cases] : selected.inapplicable) {
      if (subject.implements(what[1])) plan.inapplicable[what] += cases;
    }
    entries.insert(entries.end(), selected.entries.begin(), selected.entries.end());
    auto jobs = jobs_of(subject, selection, selected);
    // Asking sets the kernel up once more. Options that it refuses must be met before the run
    // starts.
    const bool compiles = compiles_just_in_time(subject);
    if (!selected.suites.empty() || !subject.spec.options.empty() || compiles)
      support.note_declined(jobs);
    if (selection.shard.count > 1)
      of_every_shard.insert(of_every_shard.end(), jobs.begin(), jobs.end());
    keep_shard(jobs, selection.shard);
    const auto admits = [&](std::vector<Job> moved) {
      keep_shard(moved, selection.shard);
      support.note_declined(moved);
      std::erase_if(moved, [&](const Job& job) {
        const auto& filters = selection.filters;
        return !job.declined.empty() || (!filters.empty() && !matches_any(filters, job.entry));
      });
      return moved;
    };
    if (compiles) jobs = order_by_compile_key(jobs, max_compile_keys, admits);
    if (!keep_warm) subject.query_worker->stop();
    plan.jobs.insert(plan.jobs.end(), jobs.begin(), jobs.end());
  }
  require_matches(selection, entries);
  plan.obligations.share_out(of_every_shard, selection.shard);
  return plan;
}

Plan plan_timings(const RunTargets& targets, const Selection& selection) {
  std::vector<const KernelUnderTest*> subjects;
  subjects.reserve(targets.subjects.size());
  for (const auto& subject : targets.subjects) subjects.push_back(&subject);
  auto selected = select(selection, context_for(targets, subjects));
  require_matches(selection, selected.entries);
  selected.covers_kernel = false;
  for (auto& entry : selected.entries) entry.checks = {time_check};
  Plan plan{.suites = selected.suites, .shard = selection.shard};
  plan.obligations.add_named(targets, selection);
  for (const auto& subject : targets.subjects) {
    plan.obligations.add_selected(subject, selection, selected);
    auto jobs = jobs_of(subject, selection, selected);
    const bool shares_cases = !subject.named && !selection.steps.empty();
    if (selection.shard.count > 1 || !subject.spec.options.empty() || shares_cases)
      Support(subject).note_declined(jobs);
    // Of kvgate's own kernels, the quickest that supports a case takes it.
    std::erase_if(jobs, [&](const Job& job) {
      return shares_cases && std::ranges::any_of(plan.jobs, [&](const Job& earlier) {
               return earlier.declined.empty() && earlier.entry.c == job.entry.c;
             });
    });
    plan.jobs.insert(plan.jobs.end(), jobs.begin(), jobs.end());
  }
  std::unordered_map<std::string, std::size_t> places;
  for (const auto& entry : selected.entries) places.emplace(entry.c.id(), places.size());
  std::ranges::stable_sort(plan.jobs, {},
                           [&](const Job& job) { return places.at(job.entry.c.id()); });
  plan.obligations.share_out(plan.jobs, selection.shard);
  keep_shard(plan.jobs, selection.shard);
  return plan;
}

RunHeader header_of(const RunTargets& targets, const Plan& plan) {
  RunHeader header{.device = targets.device_facts,
                   .suites = plan.suites,
                   .shard = plan.shard,
                   .inapplicable = plan.inapplicable};
  for (const auto& subject : targets.subjects) {
    header.kernels.push_back({subject.label, subject.spec.text(),
                              subject.against ? "against" : "subject",
                              fingerprint(subject.spec.file, max_hashed_bytes), subject.kernels});
  }
  return header;
}

}  // namespace kvgate::harness
