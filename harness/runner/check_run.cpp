#include "harness/runner/check_run.hpp"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "harness/checks/check.hpp"
#include "harness/core/machine.hpp"
#include "harness/launch/kernel.hpp"

namespace kvgate::harness {
namespace {

constexpr Index max_default_workers = 8;
constexpr Index large_job_bytes = Index{1} << 27;

// Hands out jobs so that those in progress fit in memory together.
class JobQueue {
 public:
  struct Ticket {
    const Job* job;
    Index bytes;
  };

  JobQueue(const std::vector<Job>& jobs, bool large_first) {
    for (const auto& job : jobs) {
      const auto& c = job.entry.c;
      tickets_.push_back({&job, job.declined.empty() ? memory_needed(c.op().lay_out(c, {})) : 0});
    }
    // A large job at the very end would leave the other workers idle. Subjects stay together.
    if (!large_first) return;
    std::ranges::stable_sort(tickets_, {}, [](const Ticket& ticket) {
      return std::pair(ticket.job->subject, ticket.bytes < large_job_bytes);
    });
  }

  std::optional<Ticket> take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] {
      return next_ == tickets_.size() || in_use_ == 0 || in_use_ + tickets_[next_].bytes <= budget_;
    });
    if (next_ == tickets_.size()) return std::nullopt;
    in_use_ += tickets_[next_].bytes;
    return tickets_[next_++];
  }

  // With `last`, no more jobs are handed out.
  void give_back(const Ticket& ticket, bool last) {
    const std::scoped_lock lock(mutex_);
    in_use_ -= ticket.bytes;
    if (last) next_ = tickets_.size();
    changed_.notify_all();
  }

 private:
  std::vector<Ticket> tickets_;
  Index budget_ = available_memory() / 3;
  Index in_use_ = 0;
  std::size_t next_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// Each worker's first GPU is another, so that independent cases spread over them all.
RunnerOptions rotate_gpus(RunnerOptions options, Index worker) {
  auto gpus = options.worker.gpus;
  if (gpus.empty()) return options;
  std::ranges::rotate(gpus, gpus.begin() + worker % std::ssize(gpus));
  options.worker.environment["CUDA_VISIBLE_DEVICES"] = join(gpus, ",");
  return options;
}

}  // namespace

RunnerOptions share_cores(RunnerOptions options, Index workers) {
  // On a GPU a worker spends half of its time waiting.
  const Index busy = options.worker.device.type == KVGATE_CPU ? workers : ceil_div(workers, 2);
  for (const auto& [name, value] :
       Pairs{{"OMP_NUM_THREADS", std::to_string(ceil_div(usable_cores(), busy))},
             {"OMP_WAIT_POLICY", "passive"}}) {
    if (std::getenv(name.c_str()) == nullptr) options.worker.environment.emplace(name, value);
  }
  return options;
}

Index default_max_faults(kvgate_device_type device) { return device == KVGATE_CPU ? 100 : 12; }

void run_checks(const std::vector<Job>& jobs, const CheckOptions& options, const RecordSink& sink) {
  const bool timed =
      std::ranges::any_of(jobs, [](auto& job) { return any_timed(job.entry.checks); });
  const Index usual = timed || options.runner.worker.exclusive
                          ? 1
                          : std::min<Index>(usable_cores(), max_default_workers);
  const Index workers =
      std::min(options.workers > 0 ? options.workers : usual, std::max<Index>(1, std::ssize(jobs)));
  const auto running = share_cores(options.runner, workers);
  FaultBudget budget(options.max_faults.value_or(default_max_faults(running.worker.device.type)));
  JobQueue queue(jobs, workers > 1 && !options.stop_at_failure);

  std::mutex mutex;
  std::exception_ptr error;
  const auto work = [&](Index worker) {
    const auto own = rotate_gpus(running, worker);
    std::optional<CheckRunner> runner;
    while (const auto ticket = queue.take()) {
      bool last = true;
      try {
        const auto& subject = *ticket->job->subject;
        if (!runner || &runner->subject() != &subject) runner.emplace(subject, own, budget);
        auto records = runner->run(*ticket->job);
        const bool failed = std::ranges::count(records, Verdict::fail, &Record::verdict) > 0;
        const std::scoped_lock lock(mutex);
        sink(std::move(records));
        last =
            (failed && options.stop_at_failure) || (options.out_of_time && options.out_of_time());
      } catch (...) {
        const std::scoped_lock lock(mutex);
        if (!error) error = std::current_exception();
      }
      queue.give_back(*ticket, last);
    }
  };
  {
    std::vector<std::jthread> threads(workers);
    for (Index worker = 0; worker < workers; ++worker) threads[worker] = std::jthread(work, worker);
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace kvgate::harness
