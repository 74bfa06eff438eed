#include "harness/runner/bench_run.hpp"

#include <algorithm>
#include <mutex>
#include <span>

#include "harness/cases/operator.hpp"
#include "harness/core/machine.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/core/threads.hpp"
#include "harness/runner/bench_supply.hpp"
#include "harness/runner/check_run.hpp"

namespace kvgate::harness {
namespace {

// A GPU takes a millisecond to turn from one process to another.
constexpr Index samples_a_turn = 7;

// Round N is the Nth worker of every kernel.
struct Rounds {
  Index first;
  Index end;
};

// Whatever is not timed happens in many workers at once, and whatever is timed in one, while all
// the others wait.
class Bench {
 public:
  Bench(const BenchOptions& options, Worker& server)
      : options_(options),
        supply_(server),
        budget_(options.max_faults.value_or(default_max_faults(options.worker.device.type))) {}

  std::vector<Record> time_case(std::span<const Job> jobs) {
    admit(jobs);
    const Index at_once = get_supplies();
    std::optional<Floor> floor;
    for (Index first = 0; first < options_.workers; first += at_once) {
      const Rounds rounds{first, std::min(first + at_once, options_.workers)};
      load(rounds);
      for (Index round = rounds.first; round < rounds.end; ++round) {
        time_round(round);
        if (round == 0) verify(floor);
      }
      unload(rounds);
    }
    supply_.clear();

    for (std::size_t i = 0; i < jobs.size(); ++i) {
      auto& record = records_[i];
      if (record.verdict == Verdict::pass) {
        record.timing->floor = floor.value();
      } else {
        record.timing.reset();  // A wrong answer has no time.
      }
      if (record.finding) {
        record.again = command_line("bench", {record.case_id}, *jobs[i].subject, options_.worker,
                                    jobs[i].required ? std::vector<std::string>{"--require", "*"}
                                                     : std::vector<std::string>());
      }
    }
    return records_;
  }

  const Facts& readings() const { return readings_; }

  // A process that has used a GPU takes a while to end.
  void stop_workers() {
    const Index count = std::ssize(workers_);
    in_threads(count, count, [&](Index n) { std::next(workers_.begin(), n)->second->stop(); });
  }

 private:
  const Case& c() const { return jobs_.front().entry.c; }
  bool running(std::size_t i) const { return records_[i].verdict == Verdict::pass; }
  Worker& worker(std::size_t i, Index round) { return *workers_.at({jobs_[i].subject, round}); }

  void admit(std::span<const Job> jobs) {
    jobs_ = jobs;
    records_.clear();
    for (const auto& job : jobs) {
      auto& record = records_.emplace_back(blank_record(job, time_check, options_.worker.device));
      record.reason = budget_.why_stopped(record);
      if (!record.reason.empty()) record.verdict = Verdict::not_run;
      for (Index round = 0; round < options_.workers; ++round) {
        auto& held = workers_[{job.subject, round}];
        if (held) continue;
        held = round == 0 ? job.subject->query_worker
                          : std::make_shared<Worker>(job.subject->spec, options_.worker);
      }
    }
    // Every worker is asked, so that they all start together.
    together({0, options_.workers}, usable_cores(),
             [&](std::size_t i, Worker& worker, Record& record) {
               return attempt_support(record, jobs_[i], worker);
             });
  }

  // Gives the number of rounds that may be loaded at once.
  Index get_supplies() {
    needs_.assign(jobs_.size(), {});
    supplies_.assign(jobs_.size(), {});
    each(0, 0, [&](std::size_t i, Worker& worker) {
      needs_[i] = worker.needs(c());
      const auto& info =
          *std::ranges::find(jobs_[i].subject->kernels, c().op().name(), &KernelInfo::op);
      return Notes{.declaration =
                       Declaration().with(needs_[i].declaration).changes_from(info.declaration)};
    });
    supplied_ = true;
    Index round_bytes = 1;
    Index free_bytes = 0;
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      if (!running(i)) continue;
      const Stopwatch watch;
      supplies_[i] = supply_.inputs(c(), needs_[i]);
      records_[i].seconds += watch.seconds();
      supplied_ = supplied_ && !supplies_[i].handle.empty();
      round_bytes += needs_[i].device_bytes;
      free_bytes = supplies_[i].free_bytes;
    }
    // The rest is for the floor, the test, and what kernels allocate themselves.
    return supplied_ ? std::max<Index>(free_bytes / 3 / round_bytes, 1) : 1;
  }

  void load(Rounds rounds) {
    const auto load_workers = [&] {
      // A worker that generates its own inputs needs every core, and much memory.
      together(rounds, supplied_ ? usable_cores() : 1,
               [&](std::size_t i, Worker& worker, Record& record) {
                 return attempt(record, [&] { return worker.load(c(), supplies_[i]), Notes(); });
               });
    };
    const std::size_t first =
        std::ranges::find(records_, Verdict::pass, &Record::verdict) - records_.begin();
    const bool test_is_due = rounds.first == 0 && supplied_ && first < records_.size();
    in_threads(test_is_due ? 2 : 1, 2, [&](Index task) {
      if (task == 0) return load_workers();
      supply_.test(c(), needs_[first]);
    });
  }

  void unload(Rounds rounds) {
    const Index kernels = std::ssize(jobs_);
    in_threads(kernels * (rounds.end - rounds.first), usable_cores(), [&](Index n) {
      Record ignored;
      attempt(ignored,
              [&] { return worker(n % kernels, rounds.first + n / kernels).unload(), Notes(); });
    });
  }

  // In these rounds' workers of each kernel that is still in the running. `work` says whether its
  // worker was lost. A kernel's record takes the first trouble that one of them met.
  void together(Rounds rounds, Index threads,
                const std::function<bool(std::size_t, Worker&, Record&)>& work) {
    const auto before = records_;
    const Index kernels = std::ssize(jobs_);
    std::mutex mutex;
    in_threads(kernels * (rounds.end - rounds.first), threads, [&](Index n) {
      const auto i = static_cast<std::size_t>(n % kernels);
      std::unique_lock lock(mutex);
      if (!running(i)) return;
      lock.unlock();
      auto record = before[i];
      const bool lost = work(i, worker(i, rounds.first + n / kernels), record);
      lock.lock();
      if (!running(i)) return;
      record.seconds = std::max(record.seconds, records_[i].seconds);
      records_[i] = record;
      if (lost) note_loss(record);
    });
  }

  void note_loss(const Record& record) {
    budget_.note_fault(record, record.finding->kind == "hang");
  }

  // For each kernel that is still in the running, starting with the `first`.
  void each(Index round, std::size_t first,
            const std::function<Notes(std::size_t, Worker&)>& work) {
    for (std::size_t n = 0; n < jobs_.size(); ++n) {
      const auto i = (first + n) % jobs_.size();
      if (running(i) && attempt(records_[i], [&] { return work(i, worker(i, round)); })) {
        note_loss(records_[i]);
      }
    }
  }

  void time_round(Index round) {
    each(round, round, [&](std::size_t i, Worker& worker) {
      auto& timing = records_[i].timing;
      const auto warm = worker.warm_up();
      if (!timing) timing = warm;
      timing->samples.emplace_back();
      return Notes();
    });
    for (Index taken = 0; taken < options_.samples; taken += samples_a_turn) {
      each(round, round + taken / samples_a_turn, [&](std::size_t i, Worker& worker) {
        const auto count = static_cast<int>(std::min(samples_a_turn, options_.samples - taken));
        // The first run after another process's meets cold caches that eviction does not empty.
        const auto times = worker.sample(count + 1);
        auto& samples = records_[i].timing->samples.back();
        samples.insert(samples.end(), times.begin() + 1, times.end());
        return Notes();
      });
    }
  }

  void verify(std::optional<Floor>& floor) {
    each(0, 0, [&](std::size_t i, Worker& worker) {
      if (!floor) {
        readings_ = worker.readings();
        floor = worker.measure_floor();
      }
      auto notes = supplied_ ? supply_.verify(worker, c(), needs_[i]) : worker.verify();
      notes.facts.insert(readings_.begin(), readings_.end());
      return notes;
    });
  }

  BenchOptions options_;
  BenchSupply supply_;
  FaultBudget budget_;
  std::map<std::pair<const KernelUnderTest*, Index>, std::shared_ptr<Worker>> workers_;
  Facts readings_;
  // Of the case in hand, for each kernel.
  std::span<const Job> jobs_;
  std::vector<Record> records_;
  std::vector<Needs> needs_;
  std::vector<Supply> supplies_;
  bool supplied_ = false;  // Whether every kernel has a shared copy.
};

}  // namespace

Facts run_timings(const std::vector<Job>& jobs, const BenchOptions& options, Worker& server,
                  const CaseSink& sink) {
  Bench bench(options, server);
  for (auto first = jobs.begin(); first != jobs.end();) {
    const auto last = std::find_if(first, jobs.end(),
                                   [&](const Job& job) { return job.entry.c != first->entry.c; });
    sink(bench.time_case({first, last}));
    first = last;
  }
  bench.stop_workers();
  return bench.readings();
}

}  // namespace kvgate::harness
