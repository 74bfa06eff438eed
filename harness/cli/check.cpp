#include "harness/cli/known_flags.hpp"

namespace kvgate::harness {
namespace {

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
    return flags;
  }

  int run() override {
    auto selection = cases_.selection("gate");
    selection.checks = checking_.checks();
    selection.required = output_.required;
    auto options = checking_.options(kernels_);
    known_.load(options.runner);
    RunTargets targets;
    Plan plan;
    start_run("check", output_, selection, [&] {
      targets = find_targets(kernels_.request);
      plan = plan_checks(targets, selection, compiles_.limit(selection));
    });
    if (output_.dry_run) return print_jobs(plan);
    options.runner.worker = targets.worker;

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
