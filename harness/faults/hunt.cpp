#include "harness/faults/hunt.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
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
const std::string usual_check = "allclose";
// A planted hang gives up after 5 s, so that none holds a device for long.
constexpr double hang_seconds = 3;
constexpr const char* queues_variable = "CUDA_DEVICE_MAX_CONNECTIONS";
constexpr Index usual_workers = 6;

using Entries = std::vector<SuiteEntry>;

struct Course {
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

class Hunter {
 public:
  Hunter(std::vector<Quarry>& quarries, const HuntOptions& options)
      : quarries_(quarries),
        options_(options),
        workers_(options.workers > 0 ? options.workers : usable_cores()) {}

  void run_suites() {
    std::vector<Course> timed;
    std::vector<Course> untimed;
    for (const auto& suite : options_.suites) {
      auto entries = dealt_out(entries_of(suite));
      const bool is_timed =
          std::ranges::any_of(entries, [](auto& entry) { return any_timed(entry.checks); });
      (is_timed ? timed : untimed).push_back({suite, std::move(entries)});
    }
    // A fault that only slows its kernel would pass thousands of other cases first.
    const auto is_slowdown = [](const Quarry& quarry) { return quarry.fault.is_slowdown(); };
    run_courses(timed, 1, is_slowdown);
    run_courses(untimed, workers_, [](const Quarry&) { return true; });
    run_courses(timed, 1, std::not_fn(is_slowdown));
  }

  // Starting a process on a GPU takes longer than these cases, so one serves until it has a
  // finding.
  void run_usual_practice() {
    const auto entries = entries_of(usual_suite);
    const Index lanes = std::min({workers_, usual_workers, std::ssize(quarries_)});
    in_threads(lanes, lanes, [&](Index lane) {
      Worker worker(quarries_[lane].subject->spec, worker_for(quarries_[lane], lanes));
      for (Index i = lane; i < std::ssize(quarries_); i += lanes) {
        auto& quarry = quarries_[i];
        worker.set_kernel(quarry.subject->spec.name, worker_for(quarry, lanes).limits);
        search_as_usual(quarry, entries, worker);
        if (quarry.usual.failure) worker.stop();
      }
    });
    if (!options_.memcheck) return;
    in_threads(std::ssize(quarries_), workers_, [&](Index i) {
      if (!quarries_[i].usual.failure) search_under_memcheck(quarries_[i], entries);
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
    // With one hardware queue, a CUDA process starts and ends in a third of the time. It could hide
    // a race between streams, but it cannot make one.
    if (std::getenv(queues_variable) == nullptr) worker.environment[queues_variable] = "1";
    if (std::ranges::count(quarry.fault.kinds, "hang") > 0)
      worker.limits.kernel_seconds = hang_seconds;
    return worker;
  }

  void run_courses(const std::vector<Course>& courses, Index workers,
                   const std::function<bool(const Quarry&)>& wanted) {
    in_threads(std::ssize(quarries_), workers, [&](Index i) {
      auto& quarry = quarries_[i];
      if (!wanted(quarry)) return;
      FaultLedger ledger(default_max_faults(options_.worker.device.type));
      Examiner examiner(
          *quarry.subject,
          {.worker = worker_for(quarry, workers), .repeat = false, .first_failure = true}, ledger);
      for (const auto& course : courses) {
        // One that this device is not expected to show gets a single suite.
        if (quarry.gate.failure || (!quarry.excuse.empty() && quarry.gate.cases > 0)) return;
        search(quarry, course, examiner);
        const std::scoped_lock lock(mutex_);
        if (options_.on_progress) options_.on_progress(quarry);
      }
    });
  }

  static void search(Quarry& quarry, const Course& course, Examiner& examiner) {
    const Stopwatch watch;
    auto& search = quarry.gate;
    search.suite = course.suite;
    for (const auto& entry : course.entries) {
      if (search.failure || entry.c.op().name() != quarry.fault.op) continue;
      ++search.cases;
      for (const auto& record : examiner.examine({quarry.subject, entry})) note(search, record);
    }
    search.seconds += watch.seconds();
  }

  void search_as_usual(Quarry& quarry, const Entries& entries, Worker& worker) const {
    auto& search = quarry.usual;
    for (const auto& entry : entries) {
      if (search.failure || entry.c.op().name() != quarry.fault.op) continue;
      auto record = blank_record({quarry.subject, entry}, usual_check, options_.worker.device);
      attempt(record, [&] { return worker.check(entry.c, usual_check, {}); });
      ++search.cases;
      search.seconds += record.seconds;
      note(search, record);
    }
  }

  void search_under_memcheck(Quarry& quarry, const Entries& entries) const {
    std::vector<Case> cases;
    for (const auto& entry : entries) {
      if (entry.c.op().name() == quarry.fault.op) cases.push_back(entry.c);
    }
    Record record;
    attempt(record, [&] {
      return run_sanitized(
          {quarry.subject->spec, worker_for(quarry, workers_), cases, usual_check, {"memcheck"}});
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
  hunter.run_suites();
  hunter.run_usual_practice();
}

}  // namespace kvgate::harness
