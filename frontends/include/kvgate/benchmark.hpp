// A suite's cases as Google Benchmark benchmarks. Link kvgate::benchmark_main, or kvgate::benchmark
// and call serve_if_worker and register_benchmarks from main.
#pragma once

#include <benchmark/benchmark.h>

#include <memory>

#include "kvgate/client.hpp"

namespace kvgate {
namespace client {

// The one iteration is kvgate's median on the device's clock. Returns false at a failure.
inline bool time_case(benchmark::State& state, const Request& request, const std::string& id) {
  const auto records = run_cases(Command::bench, request, {id});
  const auto record = records.empty() ? Record{id, "not_run", "it did not run"} : records.front();
  if (record.verdict != "pass" || !record.timing) {
    state.SkipWithError(record.message.c_str());
    return record.verdict == "unsupported" || record.verdict == "known_failure";
  }
  const auto& timing = *record.timing;
  while (state.KeepRunning()) state.SetIterationTime(timing.median_us * 1e-6);
  state.SetBytesProcessed(static_cast<std::int64_t>(timing.bytes));
  state.counters["flops_per_second"] = {timing.flops, benchmark::Counter::kIsRate};
  state.counters["floor_us"] = timing.floor_us;
  return true;
}

}  // namespace client

// Benchmarks are named ROW/CASE-ID. The result counts the cases that turn out wrong or cannot run,
// which Google Benchmark's exit status ignores. Throws std::runtime_error if there are no cases.
inline std::shared_ptr<const int> register_benchmarks(const client::Request& given) {
  const auto request = client::with_own_kernels(given);
  auto failures = std::make_shared<int>(0);
  for (const auto& c : client::list_cases(client::Command::bench, request)) {
    const auto run = [request, failures, id = c.id](benchmark::State& state) {
      if (!client::time_case(state, request, id)) ++*failures;
    };
    benchmark::RegisterBenchmark((c.name.empty() ? c.id : c.name + "/" + c.id).c_str(), run)
        ->Iterations(1)
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond);
  }
  return failures;
}

}  // namespace kvgate
