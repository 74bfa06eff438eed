#include "harness/runner/bench_run.hpp"

#include <algorithm>
#include <span>

#include "harness/runner/check_run.hpp"

namespace kvgate::harness {
namespace {

constexpr Index samples_a_turn = 3;

class Bench {
 public:
  explicit Bench(const BenchOptions& options)
      : options_(options),
        ledger_(options.max_faults.value_or(default_max_faults(options.worker.device.type))) {}

  std::vector<Record> time_case(std::span<const Job> jobs) {
    jobs_ = jobs;
    records_.clear();
    for (const auto& job : jobs) {
      auto& record = records_.emplace_back(blank_record(job, time_check, options_.worker.device));
      record.reason = ledger_.why_stopped(record);
      if (!record.reason.empty()) {
        record.verdict = Verdict::not_run;
      } else if (attempt_support(record, job, worker(job, 0))) {
        ledger_.note_fault(record);
      }
    }
    std::optional<Floor> floor;
    for (Index round = 0; round < options_.workers; ++round) time_round(round, floor);

    for (std::size_t i = 0; i < jobs.size(); ++i) {
      auto& record = records_[i];
      if (record.verdict == Verdict::pass) {
        record.timing->floor = floor.value();
      } else {
        record.timing.reset();  // A wrong answer has no time.
      }
      if (record.finding) {
        record.again =
            command_line("bench", {record.case_id}, *jobs[i].subject, options_.worker.device);
      }
    }
    return records_;
  }

  const Facts& readings() const { return readings_; }

 private:
  Worker& worker(const Job& job, Index round) {
    if (round == 0) return *job.subject->adviser;
    return workers_.try_emplace({job.subject, round}, job.subject->spec, options_.worker)
        .first->second;
  }

  // For each kernel that is still in the running, starting with the `first`.
  void each(Index round, std::size_t first, const std::function<Notes(Worker&, Record&)>& work) {
    for (std::size_t n = 0; n < jobs_.size(); ++n) {
      const auto i = (first + n) % jobs_.size();
      auto& record = records_[i];
      if (record.verdict != Verdict::pass) continue;
      if (attempt(record, [&] { return work(worker(jobs_[i], round), record); })) {
        ledger_.note_fault(record, record.finding->kind == "hang");
      }
    }
  }

  void time_round(Index round, std::optional<Floor>& floor) {
    each(round, round, [&](Worker& worker, Record& record) {
      const auto timing = worker.load(jobs_.front().entry.c);
      if (!record.timing) record.timing = timing;
      record.timing->samples.emplace_back();
      return Notes();
    });
    for (Index taken = 0; taken < options_.samples; taken += samples_a_turn) {
      each(round, round + taken / samples_a_turn, [&](Worker& worker, Record& record) {
        const auto count = static_cast<int>(std::min(samples_a_turn, options_.samples - taken));
        std::ranges::copy(worker.sample(count), std::back_inserter(record.timing->samples.back()));
        return Notes();
      });
    }
    if (round == 0) {
      each(round, 0, [&](Worker& worker, Record& /*record*/) {
        if (!floor) {
          readings_ = worker.readings();
          floor = worker.measure_floor();
        }
        auto notes = worker.verify();
        notes.facts.insert(readings_.begin(), readings_.end());
        return notes;
      });
    }
    for (const auto& job : jobs_) {
      Record ignored;
      attempt(ignored, [&] { return worker(job, round).unload(), Notes(); });
    }
  }

  BenchOptions options_;
  FaultLedger ledger_;
  std::map<std::pair<const Subject*, Index>, Worker> workers_;
  std::span<const Job> jobs_;
  std::vector<Record> records_;
  Facts readings_;
};

}  // namespace

Facts run_timings(const std::vector<Job>& jobs, const BenchOptions& options, const CaseSink& sink) {
  Bench bench(options);
  for (auto first = jobs.begin(); first != jobs.end();) {
    const auto last = std::find_if(first, jobs.end(),
                                   [&](const Job& job) { return job.entry.c != first->entry.c; });
    sink(bench.time_case({first, last}));
    first = last;
  }
  return bench.readings();
}

}  // namespace kvgate::harness
