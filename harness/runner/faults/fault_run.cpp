#include "harness/runner/faults/fault_run.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "harness/cases/operator.hpp"
#include "harness/checks/check.hpp"
#include "harness/core/machine.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/core/threads.hpp"
#include "harness/workers/sanitizer.hpp"

namespace kvgate::harness {
namespace {

const std::string usual_suite = "usual";
const std::string usual_check = "allclose";
// A planted hang gives up after 5 s, so that none holds a device for long.
constexpr double hang_seconds = 3;
constexpr const char* queues_variable = "CUDA_DEVICE_MAX_CONNECTIONS";
constexpr Index usual_workers = 6;

using Entries = std::vector<SuiteEntry>;

struct FaultRun {
  std::string suite;
  Entries entries;
};

// A case from each group in turn, so that a fault which only a late group shows is met early.
Entries dealt_out(const Entries& entries) {
  std::map<std::string, Index> seen;
  std::multimap<Index, SuiteEntry> by_turn;
  for (const auto& entry : entries) by_turn.emplace(seen[entry.name]++, entry);
  Entries dealt;
  for (const auto& [turn, entry] : by_turn) dealt.push_back(entry);
  return dealt;
}

class FaultRunner {
 public:
  FaultRunner(std::vector<FaultResult>& results, const FaultOptions& options)
      : results_(results),
        options_(options),
        workers_(options.workers > 0 ? options.workers : usable_cores()) {}

  void run_suites() {
    std::vector<FaultRun> timed;
    std::vector<FaultRun> untimed;
    for (const auto& suite : options_.suites) {
      auto entries = dealt_out(entries_of(suite));
      const bool is_timed =
          std::ranges::any_of(entries, [](auto& entry) { return any_timed(entry.checks); });
      (is_timed ? timed : untimed).push_back({suite, std::move(entries)});
    }
    // A fault that only slows its kernel would pass thousands of other cases first.
    const auto is_slowdown = [](const FaultResult& result) { return result.fault.is_slowdown(); };
    run_all(timed, 1, is_slowdown);
    run_all(untimed, workers_, [](const FaultResult&) { return true; });
    run_all(timed, 1, std::not_fn(is_slowdown));
  }

  // Starting a process on a GPU takes longer than these cases, so one serves until it has a
  // finding.
  void run_usual_practice() {
    const auto entries = entries_of(usual_suite);
    const Index lanes = std::min({workers_, usual_workers, std::ssize(results_)});
    in_threads(lanes, lanes, [&](Index lane) {
      Worker worker(results_[lane].subject->spec, worker_for(results_[lane], lanes));
      for (Index i = lane; i < std::ssize(results_); i += lanes) {
        auto& result = results_[i];
        worker.set_kernel(result.subject->spec.name, worker_for(result, lanes).limits);
        search_as_usual(result, entries, worker);
        if (result.usual.failure) worker.stop();
      }
    });
    if (!options_.memcheck) return;
    in_threads(std::ssize(results_), workers_, [&](Index i) {
      if (!results_[i].usual.failure) search_under_memcheck(results_[i], entries);
    });
  }

 private:
  Entries entries_of(const std::string& suite) const {
    return select({.targets = {suite}}, {options_.worker.device.type}).entries;
  }

  WorkerOptions worker_for(const FaultResult& result, Index workers) const {
    auto worker = options_.worker;
    worker.environment = {{"OMP_NUM_THREADS", std::to_string(ceil_div(usable_cores(), workers))},
                          {"OMP_WAIT_POLICY", "passive"}};
    // With one hardware queue, a CUDA process starts and ends in a third of the time. It could hide
    // a race between streams, but it cannot make one.
    if (std::getenv(queues_variable) == nullptr)
      worker.environment[queues_variable] = std::string("1");
    if (std::ranges::count(result.fault.kinds, "hang") > 0)
      worker.limits.kernel_seconds = hang_seconds;
    return worker;
  }

  void run_all(const std::vector<FaultRun>& runs, Index workers,
               const std::function<bool(const FaultResult&)>& wanted) {
    in_threads(std::ssize(results_), workers, [&](Index i) {
      auto& result = results_[i];
      if (!wanted(result)) return;
      FaultBudget budget(default_max_faults(options_.worker.device.type));
      CheckRunner runner(
          *result.subject,
          {.worker = worker_for(result, workers), .repeat = false, .first_failure = true}, budget);
      for (const auto& run : runs) {
        // One that this device is not expected to show gets a single suite.
        if (result.gate.failure || (!result.excuse.empty() && result.gate.cases > 0)) return;
        search(result, run, runner);
        const std::scoped_lock lock(mutex_);
        if (options_.on_progress) options_.on_progress(result);
      }
    });
  }

  static void search(FaultResult& result, const FaultRun& run, CheckRunner& runner) {
    const Stopwatch watch;
    auto& search = result.gate;
    search.suite = run.suite;
    for (const auto& entry : run.entries) {
      if (search.failure || entry.c.op().name() != result.fault.op) continue;
      ++search.cases;
      for (const auto& record : runner.run({result.subject, entry})) note(search, record);
    }
    search.seconds += watch.seconds();
  }

  void search_as_usual(FaultResult& result, const Entries& entries, Worker& worker) const {
    auto& search = result.usual;
    for (const auto& entry : entries) {
      if (search.failure || entry.c.op().name() != result.fault.op) continue;
      auto record = blank_record({result.subject, entry}, usual_check, options_.worker.device);
      attempt(record, [&] { return worker.check(entry.c, usual_check, {}); });
      ++search.cases;
      search.seconds += record.seconds;
      note(search, record);
    }
  }

  void search_under_memcheck(FaultResult& result, const Entries& entries) const {
    std::vector<Case> cases;
    for (const auto& entry : entries) {
      if (entry.c.op().name() == result.fault.op) cases.push_back(entry.c);
    }
    Record record;
    attempt(record, [&] {
      return run_sanitized(
          {result.subject->spec, worker_for(result, workers_), cases, usual_check, {"memcheck"}});
    });
    result.memcheck = {.cases = std::ssize(cases), .seconds = record.seconds};
    note(result.memcheck, record);
  }

  static void note(Search& search, const Record& record) {
    if (record.finding) search.failure = record;
    if (record.verdict == Verdict::not_run) search.obstacle = record.reason;
  }

  std::vector<FaultResult>& results_;
  const FaultOptions& options_;
  Index workers_;
  std::mutex mutex_;
};

}  // namespace

bool FaultResult::is_caught() const {
  return gate.failure && std::ranges::count(fault.kinds, gate.failure->finding->kind) > 0;
}

void run_faults(std::vector<FaultResult>& results, const FaultOptions& options) {
  FaultRunner runner(results, options);
  runner.run_suites();
  runner.run_usual_practice();
}

}  // namespace kvgate::harness
