#include "harness/runner/plan.hpp"

#include <algorithm>

#include "harness/cases/operator.hpp"
#include "harness/core/hash.hpp"
#include "harness/runner/compile_order.hpp"

namespace kvgate::harness {
namespace {

constexpr std::uintmax_t max_hashed_bytes = 1U << 28;

std::vector<bool> supported_by(const KernelUnderTest& subject, const std::vector<Case>& cases) {
  std::vector<bool> supported(cases.size(), true);
  try {
    const auto reasons = subject.query_worker->why_unsupported(cases);
    for (std::size_t i = 0; i < cases.size(); ++i) supported[i] = reasons.at(i).empty();
  } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): the case itself will show it.
  }
  return supported;
}

void add_job(std::vector<Job>& jobs, const KernelUnderTest& subject, const SuiteEntry& entry,
             const std::vector<std::string>& required) {
  const Job job{&subject, entry, matches_any(required, entry)};
  if (job.required || entry.name == named_by_id || subject.implements(entry.c.op().name())) {
    jobs.push_back(job);
  }
}

std::string hash_of_file(const Path& file) {
  const auto bytes = file_size(file);
  return fmt::format("{:016x}", bytes > max_hashed_bytes
                                    ? mix(bytes, last_write_time(file).time_since_epoch().count())
                                    : hash_text(read_file(file, max_hashed_bytes)));
}

}  // namespace

Plan plan_checks(const RunTargets& targets, const Selection& selection,
                 const std::vector<std::string>& required, std::optional<Index> max_compile_keys) {
  Plan plan;
  for (const auto& subject : targets.subjects) {
    auto selected = select(selection, {targets.worker.device.type, [&](const auto& cases) {
                                         return supported_by(subject, cases);
                                       }});
    plan.suites = std::move(selected.suites);
    std::vector<Job> jobs;
    std::vector<Case> cases;
    for (const auto& entry : selected.entries) {
      if (!entry.checks.empty()) add_job(jobs, subject, entry, required);
      if (cases.size() < jobs.size()) cases.push_back(entry.c);
    }
    if (compiles_just_in_time(subject)) {
      jobs = order_by_compile_key(jobs, supported_by(subject, cases), max_compile_keys);
    }
    subject.query_worker->stop();
    plan.jobs.insert(plan.jobs.end(), jobs.begin(), jobs.end());
  }
  return plan;
}

Plan plan_timings(const RunTargets& targets, const Selection& selection,
                  const std::vector<std::string>& required) {
  const auto selected = select(selection, {targets.worker.device.type});
  Plan plan{selected.suites};
  for (auto entry : selected.entries) {
    entry.checks = {time_check};
    for (const auto& subject : targets.subjects) add_job(plan.jobs, subject, entry, required);
  }
  return plan;
}

RunHeader header_of(const RunTargets& targets, const Plan& plan) {
  RunHeader header{.device = targets.device_facts, .suites = plan.suites};
  for (const auto& subject : targets.subjects) {
    header.kernels.push_back({subject.label, subject.spec.text(),
                              subject.against ? "against" : "subject",
                              hash_of_file(subject.spec.file), subject.kernels});
  }
  return header;
}

}  // namespace kvgate::harness
