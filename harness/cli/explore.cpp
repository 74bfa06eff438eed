#include <algorithm>

#include "harness/cases/operator.hpp"
#include "harness/checks/check.hpp"
#include "harness/cli/known_flags.hpp"
#include "harness/runner/search/explorer.hpp"
#include "harness/suites/suite_file.hpp"

namespace kvgate::harness {
namespace {

// Kernels take turns, in rounds that grow, since each round starts its workers anew.
constexpr Index first_round = 250;
constexpr Index largest_round = 16000;
// Drawing a round's cases takes time too, which is lost if the clock stops that round early.
constexpr Index largest_timed_round = 4000;
constexpr Index most_barren_draws = 4000;
constexpr double usual_seconds = 60;

// One kernel's way through the explorer's cases.
struct Walk {
  const KernelUnderTest* subject;
  Explorer explorer;
  Index next = 0;
  Index checked = 0;
  bool ended = false;
};

class ExploreCommand : public Invocation {
 public:
  Flags flags() override {
    Flags flags{
        {"suite", "SUITE", "Its axis values are the starting point. Default: gate", &suite_},
        {"--seconds", "S", "Start no case after this long. Default: 60, unless --cases is given",
         &seconds_, 0.001, 1e7},
        {"--cases", "N", "Stop after this many supported cases for each kernel", &cases_, 1},
        {"--seed", "N", "The same seed gives the same cases. Default: 0", &seed_},
        {"--filter", "GLOB", "Only cases whose id or operator matches; repeatable", &filters_}};
    kernels_.add_to(flags);
    checking_.add_to(flags);
    known_.add_to(flags);
    output_.add_to(flags);
    std::erase_if(flags, [](auto& flag) {
      return flag.name == "--resume" || flag.name == "--require" || flag.name == "--dry-run";
    });
    return flags;
  }

  int run() override {
    if (seconds_ == 0 && !cases_) seconds_ = usual_seconds;
    checks_ = checking_.checks();
    auto options = checking_.options(kernels_);
    known_.load(options.runner);
    const Selection selection{.targets = {suite_}, .filters = filters_, .checks = checks_};
    RunTargets targets;
    start_run("explore", output_, selection, [&] { targets = find_targets(kernels_.request); });
    const auto file = read_suite_file(suite_, {}, Operators::names());
    options.runner.worker = targets.worker;
    std::vector<Walk> walks;
    for (const auto& subject : targets.subjects) {
      auto operators = Operators::names();
      std::erase_if(operators, [&](const auto& op) { return !subject.implements(op); });
      walks.push_back({&subject, Explorer(file.groups, operators, seed_)});
    }

    Plan plan{{{file.suite.name, file.suite.version, file.suite.hash}}};
    plan.obligations.add_named(targets, selection);
    auto header = header_of(targets, plan);
    header.command = "explore";
    header.guard = checking_.guard;
    header.settings = settings_of(flags());
    Report report(output_, header, plan);
    report.expect(seconds_ > 0 ? 0 : cases_.value_or(0) * std::ssize(walks));
    fmt::print("exploring with seed {} on {} ({})\n", seed_, targets.worker.device.text(),
               std::get<std::string>(targets.device_facts.at("name")));
    const Stopwatch watch;
    options.out_of_time = [&] { return seconds_ > 0 && watch.seconds() > seconds_; };
    const int status = report.conclude([&] {
      for (Index round = first_round; !std::ranges::all_of(walks, &Walk::ended);
           round = std::min(4 * round, seconds_ > 0 ? largest_timed_round : largest_round)) {
        for (auto& walk : walks) take_turn(walk, round, options, report);
      }
      return Facts();
    });
    return known_.conclude(report, status);
  }

 private:
  void take_turn(Walk& walk, Index round, const CheckOptions& options, Report& report) const {
    if (options.out_of_time() || walk.checked == cases_) walk.ended = true;
    if (walk.ended) return;
    const auto jobs =
        next_jobs(walk, cases_ ? std::min(round, *cases_ - walk.checked) : round, options);
    walk.checked += std::ssize(jobs);
    walk.ended = jobs.empty();
    if (options.runner.worker.exclusive) walk.subject->query_worker->stop();
    run_checks(jobs, options, [&](const std::vector<Record>& records) {
      // The kernel has spent its faults, and the rest of its cases were only ever on offer.
      if (records.front().reason.starts_with("stopped")) {
        walk.ended = true;
      } else {
        report.add(records);
      }
    });
  }

  // None if time is up, or if thousands of cases in a row are unwanted or unsupported.
  std::vector<Job> next_jobs(Walk& walk, Index count, const CheckOptions& options) const {
    std::vector<Job> jobs;
    for (Index barren = 0; std::ssize(jobs) < count && barren < most_barren_draws; ++barren) {
      if (options.out_of_time()) return {};
      auto entry = walk.explorer.draw(walk.next++);
      if (!entry || (!filters_.empty() && !matches_any(filters_, *entry))) continue;
      if (!checks_.empty()) entry->checks = checks_for(entry->c, checks_);
      if (entry->checks.empty() || !may_support(*walk.subject, entry->c)) continue;
      jobs.push_back({walk.subject, *entry});
      barren = 0;
    }
    return jobs;
  }

  static bool may_support(const KernelUnderTest& subject, const Case& c) try {
    return subject.query_worker->why_unsupported({c}).at(0).empty();
  } catch (const Failure&) {
    return true;  // The case itself will show it.
  }

  std::string suite_ = "gate";
  double seconds_ = 0;
  std::optional<Index> cases_;
  Index seed_ = 0;
  std::vector<std::string> filters_;
  std::vector<std::string> checks_;
  KernelFlags kernels_;
  CheckFlags checking_;
  KnownFlags known_;
  OutputFlags output_;
};

const bool explore_added =
    add_command<ExploreCommand>("explore", "Check seeded random cases, for a time");

}  // namespace
}  // namespace kvgate::harness
