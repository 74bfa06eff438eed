#include <algorithm>

#include "harness/cli/console.hpp"
#include "harness/cli/run_flags.hpp"
#include "harness/core/machine.hpp"
#include "harness/results/tally.hpp"

namespace kvgate::harness {
namespace {

// Each worker holds a device context and a compiler.
constexpr Index max_default_workers = 16;

class WarmCommand : public Invocation {
 public:
  Flags flags() override {
    Flags flags;
    cases_.add_to(flags);
    kernels_.add_to(flags);
    compiles_.add_to(flags);
    flags.push_back(
        {"--jobs", "N", "Workers at once. Default: one a core, up to 16", &workers_, 1, 256});
    return flags;
  }

  int run() override {
    auto selection = cases_.selection("gate");
    selection.checks = {"values"};
    const auto targets = find_targets(kernels_.request);
    auto jobs = plan_checks(targets, selection, compiles_.limit(selection)).jobs;
    std::erase_if(jobs, [](const Job& job) { return !job.compiles; });
    if (jobs.empty()) {
      throw CannotRun("nothing to compile: no kernel for these cases declares `compiles_on`");
    }

    auto options = kernels_.plain_run(targets);
    options.workers = workers_;
    Index ran = 0;
    Index declined = 0;
    bool found = false;
    run_checks(jobs, options, [&](const std::vector<Record>& records) {
      const auto& record = records.front();
      ran += record.verdict == Verdict::pass ? 1 : 0;
      declined += record.verdict == Verdict::unsupported ? 1 : 0;
      found = found || record.finding;
      fmt::print("{:7.1f} s  {}  {}\n", record.seconds, record.case_id,
                 printable(record.finding ? record.finding->message : record.reason));
      std::fflush(stdout);
    });
    fmt::print("{} of {} compile keys are warm\n", ran, jobs.size());
    if (declined > 0) fmt::print("{} were not compiled: the kernel declined the case\n", declined);
    if (found) return exit_finding;
    return ran > 0 && ran + declined == std::ssize(jobs) ? exit_passed : exit_not_run;
  }

 private:
  SelectionFlags cases_;
  KernelFlags kernels_;
  CompileFlags compiles_;
  Index workers_ = std::min<Index>(usable_cores(), max_default_workers);
};

const bool warm_added =
    add_command<WarmCommand>("warm", "Fill a just-in-time kernel's cache, many shapes at once");

}  // namespace
}  // namespace kvgate::harness
