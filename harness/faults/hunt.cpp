#include "harness/faults/hunt.hpp"

#include <algorithm>
#include <mutex>

#include "harness/checks/check.hpp"
#include "harness/core/machine.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/core/threads.hpp"
#include "harness/operators/operator.hpp"
#include "harness/sanitizer/sanitizer.hpp"

namespace kvgate::harness {
namespace {

const std::string usual_suite = "usual";
// A planted hang gives up after 5 s, so that none holds a device for long.
constexpr double hang_seconds = 3;

using Entries = std::vector<SuiteEntry>;

void for_each_quarry(std::vector<Quarry>& quarries, Index workers,
                     const std::function<void(Quarry&)>& work) {
  in_threads(std::ssize(quarries), workers, [&](Index i) { work(quarries[i]); });
}

class Hunter {
 public:
  Hunter(std::vector<Quarry>& quarries, const HuntOptions& options)
      : quarries_(quarries),
        options_(options),
        workers_(options.workers > 0 ? options.workers : usable_cores()) {}

  void run_suite(const std::string& suite) {
    if (std::ranges::all_of(quarries_,
                            [](auto& quarry) { return quarry.gate.failure.has_value(); }))
      return;
    const auto entries = entries_of(suite);
    const bool timed =
        std::ranges::any_of(entries, [](auto& entry) { return any_timed(entry.checks); });
    const Index workers = timed ? 1 : workers_;
    for_each_quarry(quarries_, workers, [&](Quarry& quarry) {
      if (quarry.gate.failure) return;
      quarry.gate.suite = suite;
      search(quarry, entries, workers, quarry.gate);
      const std::scoped_lock lock(mutex_);
      if (options_.on_progress) options_.on_progress(quarry);
    });
  }

  void run_usual_practice() {
    const auto entries = entries_of(usual_suite);
    for_each_quarry(quarries_, workers_, [&](Quarry& quarry) {
      search(quarry, entries, workers_, quarry.usual);
      if (options_.memcheck && !quarry.usual.failure) search_under_memcheck(quarry, entries);
    });
  }

 private:
  Entries entries_of(const std::string& suite) const {
    return select({.targets = {suite}}, {options_.worker.device.type}).entries;
  }

  WorkerOptions worker_for(const Quarry& quarry, Index workers) const {
    auto worker = options_.worker;
    worker.environment = {{"OMP_NUM_THREADS", std::to_string(ceil_div(usable_cores(), workers))},
                          {"OMP_WAIT_POLICY", "passive"}};
    if (std::ranges::count(quarry.fault.kinds, "hang") > 0)
      worker.limits.kernel_seconds = hang_seconds;
    return worker;
  }

  void search(const Quarry& quarry, const Entries& entries, Index workers, Search& search) const {
    const Stopwatch watch;
    FaultLedger ledger(default_max_faults(options_.worker.device.type));
    Examiner examiner(
        *quarry.subject,
        {.worker = worker_for(quarry, workers), .repeat = false, .first_failure = true}, ledger);
    for (const auto& entry : entries) {
      if (entry.c.op().name() != quarry.fault.op) continue;
      ++search.cases;
      for (const auto& record : examiner.examine({quarry.subject, entry})) note(search, record);
      if (search.failure) break;
    }
    search.seconds += watch.seconds();
  }

  void search_under_memcheck(Quarry& quarry, const Entries& entries) const {
    std::vector<Case> cases;
    for (const auto& entry : entries) {
      if (entry.c.op().name() == quarry.fault.op) cases.push_back(entry.c);
    }
    Record record;
    attempt(record, [&] {
      return run_sanitized(
          {quarry.subject->spec, worker_for(quarry, workers_), cases, "allclose", {"memcheck"}});
    });
    quarry.memcheck = {.cases = std::ssize(cases), .seconds = record.seconds};
    note(quarry.memcheck, record);
  }

  static void note(Search& search, const Record& record) {
    if (record.finding) search.failure = record;
    if (record.verdict == Verdict::not_run) search.obstacle = record.reason;
  }

  std::vector<Quarry>& quarries_;
  const HuntOptions& options_;
  Index workers_;
  std::mutex mutex_;
};

}  // namespace

bool Quarry::is_caught() const {
  return gate.failure && std::ranges::count(fault.kinds, gate.failure->finding->kind) > 0;
}

void hunt(std::vector<Quarry>& quarries, const HuntOptions& options) {
  Hunter hunter(quarries, options);
  for (const auto& suite : options.suites) hunter.run_suite(suite);
  hunter.run_usual_practice();
}

}  // namespace kvgate::harness
