#include "harness/runner/search/shrink.hpp"

#include <algorithm>

#include "harness/checks/check.hpp"
#include "harness/cli/console.hpp"
#include "harness/cli/run_flags.hpp"

namespace kvgate::harness {
namespace {

// Each step that still faults costs one or two.
Index usual_max_faults(kvgate_device_type device) { return device == KVGATE_CPU ? 1000 : 60; }

class ShrinkCommand : public Invocation {
 public:
  Flags flags() override {
    Flags flags{{"case", "CASE-ID", "A case that fails", &id_},
                {"--seconds", "S", "Stop after this long. Default: 300", &seconds_, 0.001, 1e6}};
    kernels_.add_to(flags);
    checking_.add_to(flags);
    std::erase_if(flags, [](const Flag& flag) { return flag.name == "--jobs"; });
    std::ranges::find(flags, "--max-faults", &Flag::name)->help =
        "Stop after this many faults. Default: 60 on cuda, 1000 on cpu";
    return flags;
  }

  int run() override {
    if (id_.empty()) throw BadInput("name a case: kvgate shrink CASE-ID --kernel KERNEL");
    options_ = checking_.options(kernels_).runner;
    const auto targets = find_targets(kernels_.request);
    options_.worker = targets.worker;
    options_.repeat = false;
    options_.first_failure = true;
    std::vector<Record> records;
    for (const auto& job :
         plan_checks(targets, {.targets = {id_}, .checks = checking_.checks()}).jobs) {
      FaultBudget budget(
          kernels_.max_faults.value_or(usual_max_faults(targets.worker.device.type)));
      CheckRunner runner(*job.subject, options_, budget);
      for (const auto& record : runner.run(job)) {
        if (record.finding) return shrink_failure(runner, job.entry.c, record);
        records.push_back(record);
      }
    }
    if (std::ranges::count(records, Verdict::pass, &Record::verdict) == 0) {
      throw CannotRun("no check ran: {}",
                      records.empty() ? "none applies" : records.front().reason);
    }
    fmt::print("PASSED  {} does not fail, so there is nothing to shrink\n", id_);
    return exit_passed;
  }

 private:
  int shrink_failure(CheckRunner& runner, const Case& given, const Record& first) const {
    fmt::print(stderr, "shrinking: {}\n", printable(first.finding->message));
    const Stopwatch watch;
    Record last = first;
    Index tries = 0;
    std::string stopped;
    std::vector<std::string> wanted{"guard", "values", first.check};
    const auto still_fails = [&](const Case& c) {
      if (watch.seconds() > seconds_) stopped = "stopped at the limit of --seconds";
      if (!stopped.empty()) return false;
      ++tries;
      // The plain checks come first, so that the failure is shown in the simplest way.
      const auto checks = checks_for(c, wanted);
      if (checks.empty()) return false;
      const auto records = runner.run({&runner.subject(), {c, "", checks}});
      const auto& record = records.back();
      if (record.reason.starts_with("stopped")) stopped = record.reason;
      if (!record.finding || !is_same_failure(*first.finding, *record.finding)) return false;
      fmt::print(stderr, "  {}\n", c.id());
      last = record;
      return true;
    };

    // A check that brings shapes of its own fails on any case, so it is left out if it can be.
    const auto fails_plainly = [&](const Case& c) {
      const auto all = std::exchange(wanted, {"guard", "values"});
      return still_fails(c) || (wanted = all, false);
    };
    Case start = given;
    const auto variant = first.finding->details.find("variant");
    if (variant != first.finding->details.end()) {
      const auto derived = Case::parse(std::get<std::string>(variant->second));
      if (fails_plainly(derived) || still_fails(derived)) start = derived;
    } else if (first.check != "guard" && first.check != "values") {
      fails_plainly(given);
    }
    shrink(start, still_fails);
    print_finding(last);
    fmt::print("{} cases tried in {:.1f} s{}\nsmallest: {}\n", tries, watch.seconds(),
               stopped.empty() ? "" : "; " + stopped, last.case_id);
    return exit_finding;
  }

  std::string id_;
  double seconds_ = 300;
  KernelFlags kernels_;
  CheckFlags checking_;
  RunnerOptions options_;
};

const bool shrink_added =
    add_command<ShrinkCommand>("shrink", "Find the smallest case that fails the same way");

}  // namespace
}  // namespace kvgate::harness
