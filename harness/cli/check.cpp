#include <algorithm>

#include "harness/cases/description.hpp"
#include "harness/cli/known_flags.hpp"

namespace kvgate::harness {
namespace {

bool is_interpreted(const KernelUnderTest& subject) {
  return subject.kernels.front().features.contains(interpreted_ability);
}

class CheckCommand : public Invocation {
 public:
  Flags flags() override {
    Flags flags;
    cases_.add_to(flags);
    kernels_.add_to(flags);
    checking_.add_to(flags);
    compiles_.add_to(flags);
    known_.add_to(flags);
    output_.add_to(flags);
    flags.push_back({"--once", "", "Do not try a failure again in fresh workers", &once_});
    flags.push_back({"--debug", "pdb|gdb|cuda-gdb",
                     "Run one case in the foreground, with no time limit", &debugger_});
    return flags;
  }

  int run() override {
    auto selection = cases_.selection("gate");
    if (output_.resume && !cases_.draw)
      selection.draw = earlier_draw(output_.out).value_or(selection.draw);
    selection.checks = checking_.checks();
    if (!debugger_.empty() && selection.checks.empty()) selection.checks = {"values"};
    selection.required = output_.required;
    auto options = checking_.options(kernels_);
    options.runner.repeat = !once_ && debugger_.empty();
    known_.load(options.runner);
    RunTargets targets;
    Plan plan;
    start_run("check", output_, selection, [&] {
      targets = find_targets(kernels_.request);
      if (std::ranges::all_of(targets.subjects, is_interpreted)) spare_interpreter(selection);
      plan = plan_checks(targets, selection, compiles_.limit(selection));
    });
    if (output_.dry_run) return print_jobs(plan);
    options.runner.worker = targets.worker;
    if (!debugger_.empty()) attach_debugger(options.runner.worker, plan);

    auto header = header_of(targets, plan);
    header.command = "check";
    header.guard = checking_.guard;
    header.settings = settings_of(flags());
    Report report(output_, header, plan);
    const auto& jobs = report.remaining();
    fmt::print("checking {} on {} ({})\n", counted(std::ssize(jobs), "case"),
               targets.worker.device.text(),
               std::get<std::string>(targets.device_facts.at("name")));
    const int status = report.conclude([&] {
      run_checks(jobs, options, [&](const std::vector<Record>& records) { report.add(records); });
      return Facts();
    });
    return known_.conclude(report, status);
  }

 private:
  // It takes a second a launch, and has no streams, graphs or threads for other checks to try.
  void spare_interpreter(Selection& selection) const {
    if (cases_.targets.empty() && selection.workload.empty()) selection.targets = {"smoke"};
    if (selection.checks.empty()) selection.checks = {"guard", "values"};
    fmt::print(stderr, "in Triton's interpreter, which shows no race; checks: {}\n",
               join(selection.checks, ", "));
  }

  void attach_debugger(WorkerOptions& worker, const Plan& plan) const {
    const std::vector<std::string> debuggers{"pdb", "gdb", "cuda-gdb"};
    if (std::ranges::count(debuggers, debugger_) == 0)
      throw BadInput("--debug: {}", unknown("debugger", debugger_, debuggers));
    if (plan.jobs.size() != 1)
      throw BadInput("--debug takes one case and one kernel, and this run has {}",
                     plan.jobs.size());
    worker.debugger = debugger_;
    worker.limits.kernel_seconds = worker.limits.compile_seconds = 1e6;
  }

  bool once_ = false;
  std::string debugger_;
  SelectionFlags cases_;
  KernelFlags kernels_;
  CheckFlags checking_;
  CompileFlags compiles_;
  KnownFlags known_;
  OutputFlags output_;
};

const bool check_added =
    add_command<CheckCommand>("check", "Is a kernel right and safe? The default suite is gate");

}  // namespace
}  // namespace kvgate::harness
