#include <algorithm>

#include "harness/cli/command.hpp"
#include "harness/cli/console.hpp"
#include "harness/runner/faults/score.hpp"
#include "harness/runner/selection.hpp"

namespace kvgate::harness {
namespace {

constexpr std::size_t finding_width = 72;

std::string brief(const std::string& text) {
  return printable(text.size() <= finding_width ? text : text.substr(0, finding_width - 3) + "...");
}

std::string finding_of(const FaultResult& result) {
  if (result.is_caught()) return brief(result.gate.failure->finding->message);
  if (result.gate.failure) return "WRONG KIND: " + brief(result.gate.failure->finding->message);
  const auto& why = !result.excuse.empty() ? result.excuse : result.gate.obstacle;
  return "MISSED" + (why.empty() ? "" : ": " + printable(why));
}

std::string usual_verdict(const FaultResult& result) {
  if (result.usual.failure) return "caught";
  if (result.memcheck.failure) return "memcheck";
  return result.usual.obstacle.empty() && result.memcheck.obstacle.empty() ? "missed" : "not run";
}

void print_table(const std::vector<FaultResult>& results) {
  constexpr auto row = "{:<4} {:<30} {:<8} {:<11} {:>7}  {}\n";
  fmt::print(row, "id", "fault", "usual", "check", "seconds", "finding");
  for (const auto& result : results) {
    fmt::print(row, result.fault.id, result.subject->spec.name, usual_verdict(result),
               result.gate.failure ? result.gate.failure->check : "-",
               fmt::format("{:.1f}", result.gate.seconds), finding_of(result));
  }
}

void print_scores(const std::vector<FaultResult>& results, bool memcheck) {
  const auto all = score(results, [](const FaultResult&) { return true; });
  const auto print = [&](const char* who, const std::function<bool(const FaultResult&)>& counts) {
    const auto caught = score(results, counts);
    fmt::print("{:<27}{} of {} incidents, {} of {} entries{}\n", who, caught.incidents,
               all.incidents, caught.entries, all.entries,
               all.later > 0 ? fmt::format(", {} of {} later ones", caught.later, all.later) : "");
  };
  print("kvgate caught", &FaultResult::is_caught);
  print("the usual practice caught", [](auto& result) { return result.usual.failure.has_value(); });
  if (!memcheck) return;
  print("with memcheck it caught",
        [](auto& result) { return result.usual.failure || result.memcheck.failure; });
}

class FaultsCommand : public Invocation {
 public:
  Flags flags() override {
    return {{"suites", "SUITE", "Default: smoke, gate and speed; on cuda also sanitizer", &suites_},
            {"--filter", "GLOB", "Only faults whose id, name or operator matches; repeatable",
             &filters_},
            {"--device", "cpu|cuda[:N]", "Default: cuda if there is a GPU", &request_.device},
            {"--jobs", "N", "Faults at once. Default: one a core", &jobs_, 1, 256},
            {"--memcheck", "", "Also try the usual practice under compute-sanitizer", &memcheck_},
            {"--out", "FILE", "Write the table as JSON", &out_}};
  }

  int run() override {
    auto faults = read_planted_faults();
    for (const auto& glob : filters_) {
      if (std::ranges::none_of(faults, [&](auto& fault) { return matches(glob, fault); }))
        throw BadInput("--filter: no fault matches {}", glob);
    }
    std::erase_if(faults, [&](const auto& fault) {
      return !filters_.empty() &&
             std::ranges::none_of(filters_, [&](auto& glob) { return matches(glob, fault); });
    });
    select({.targets = suites_}, {});
    claim_output("--out", out_);
    request_.kernels = {"faults"};
    const auto targets = find_targets(request_);
    const bool on_cuda = targets.worker.device.type == KVGATE_CUDA;
    if (memcheck_ && !on_cuda) throw CannotRun("--memcheck needs --device cuda");
    if (suites_.empty()) {
      suites_ = {"smoke", "gate", "speed"};
      if (on_cuda) suites_.emplace_back("sanitizer");
    }

    std::vector<FaultResult> results;
    std::vector<std::string> absent;
    for (const auto& fault : faults) {
      const auto subject =
          std::ranges::find(targets.subjects, fault.kernel, &KernelUnderTest::label);
      if (subject == targets.subjects.end()) {
        absent.push_back(fault.id);
      } else {
        const auto why = fault.unseen.find(device_type_name(targets.worker.device.type));
        results.push_back({fault, &*subject, why != fault.unseen.end() ? why->second : ""});
      }
    }
    const auto device = targets.worker.device.text();
    if (results.empty()) throw CannotRun("{} cannot run on {}", join(absent, ", "), device);
    // An earlier run's table must not outlast a run that is killed.
    if (!out_.empty()) write_fault_results(out_, {}, targets.device_facts);
    fmt::print("trying {} planted faults on {} ({})\n", results.size(), device,
               std::get<std::string>(targets.device_facts.at("name")));
    std::fflush(stdout);
    run_faults(results, {targets.worker, suites_, jobs_, memcheck_, print_progress});

    if (!out_.empty()) write_fault_results(out_, results, targets.device_facts);
    print_table(results);
    fmt::print("\n");
    if (!absent.empty()) fmt::print("not on {}: {}\n", device, join(absent, ", "));
    print_scores(results, memcheck_);
    return status_of(results);
  }

 private:
  static bool matches(const std::string& glob, const PlantedFault& fault) {
    const auto name = fault.kernel.substr(fault.kernel.find(':') + 1);
    return matches_glob(glob, fault.id) || matches_glob(glob, name) || matches_glob(glob, fault.op);
  }

  static void print_progress(const FaultResult& result) {
    const auto& failure = result.gate.failure;
    if (!failure) return;
    fmt::print(stderr, "found: {} in {}, by {}: {}\n", result.fault.id, result.gate.suite,
               failure->check, failure->finding->kind);
  }

  static int status_of(const std::vector<FaultResult>& results) {
    int status = exit_passed;
    for (const auto& result : results) {
      const bool excused = !result.gate.failure && !result.excuse.empty();
      if (!result.is_caught() && !excused) return exit_finding;
      if (usual_verdict(result) == "not run") status = exit_not_run;
    }
    return status;
  }

  std::vector<std::string> suites_;
  std::vector<std::string> filters_;
  TargetRequest request_;
  Index jobs_ = 0;
  bool memcheck_ = false;
  std::string out_;
};

const bool faults_added = add_command<FaultsCommand>(
    "faults", "Run every planted fault, and show which check catches it");

}  // namespace
}  // namespace kvgate::harness
