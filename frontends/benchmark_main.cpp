// The main function of kvgate::benchmark_main and of kvgate-benchmark.
#include <cstdio>
#include <kvgate/benchmark.hpp>

int main(int argc, char** argv) {
  kvgate::serve_if_worker();
  try {
    const auto request = kvgate::client::parse_flags(&argc, argv, {"board"});
    benchmark::Initialize(&argc, argv);
    if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
    const auto failures = kvgate::register_benchmarks(request);
    benchmark::RunSpecifiedBenchmarks();
    benchmark::Shutdown();
    return *failures == 0 ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
