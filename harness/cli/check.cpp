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
    auto options = checking_.options(kernels_);
    const auto lineup = line_up(kernels_.request);
    options.examiner.worker = lineup.worker;
    const auto plan = plan_checks(lineup, selection, output_.required, compiles_.limit(selection));
    if (output_.dry_run) return print_jobs(plan.jobs);
    options.examiner.known = known_.load();

    auto heading = heading_of(lineup, plan);
    heading.command = "check";
    heading.guard = checking_.guard;
    heading.shard = selection.shard;
    Report report(output_, heading);
    const auto jobs = report.remaining(plan);
    fmt::print("checking {} on {} ({})\n", counted(std::ssize(jobs), "case"),
               lineup.worker.device.text(), std::get<std::string>(lineup.device_facts.at("name")));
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
