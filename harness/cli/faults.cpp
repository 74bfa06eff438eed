#include <algorithm>

#include "harness/cli/command.hpp"
#include "harness/cli/console.hpp"
#include "harness/faults/score.hpp"

namespace kvgate::harness {
namespace {

constexpr std::size_t finding_width = 72;

std::string brief(const std::string& text) {
  return printable(text.size() <= finding_width ? text : text.substr(0, finding_width - 3) + "...");
}

std::string finding_of(const Quarry& quarry) {
  if (quarry.is_caught()) return brief(quarry.gate.failure->finding->message);
  if (quarry.gate.failure) return "WRONG KIND: " + brief(quarry.gate.failure->finding->message);
  const auto& why = !quarry.excuse.empty() ? quarry.excuse : quarry.gate.obstacle;
  return "MISSED" + (why.empty() ? "" : ": " + printable(why));
}

std::string usual_verdict(const Quarry& quarry) {
  if (quarry.usual.failure) return "caught";
  if (quarry.memcheck.failure) return "memcheck";
  return quarry.usual.obstacle.empty() && quarry.memcheck.obstacle.empty() ? "missed" : "not run";
}

void print_table(const std::vector<Quarry>& quarries) {
  constexpr auto row = "{:<4} {:<30} {:<8} {:<11} {:>7}  {}\n";
  fmt::print(row, "id", "fault", "usual", "check", "seconds", "finding");
  for (const auto& quarry : quarries) {
    fmt::print(row, quarry.fault.id, quarry.subject->spec.name, usual_verdict(quarry),
               quarry.gate.failure ? quarry.gate.failure->check : "-",
               fmt::format("{:.1f}", quarry.gate.seconds), finding_of(quarry));
  }
}

void print_scores(const std::vector<Quarry>& quarries, bool memcheck) {
  const auto all = score(quarries, [](const Quarry&) { return true; });
  const auto print = [&](const char* who, const std::function<bool(const Quarry&)>& counts) {
    const auto caught = score(quarries, counts);
    fmt::print("{:<27}{} of {} incidents, {} of {} entries\n", who, caught.incidents, all.incidents,
               caught.entries, all.entries);
  };
  print("kvgate caught", &Quarry::is_caught);
  print("the usual practice caught", [](auto& quarry) { return quarry.usual.failure.has_value(); });
  if (!memcheck) return;
  print("with memcheck it caught",
        [](auto& quarry) { return quarry.usual.failure || quarry.memcheck.failure; });
}

class FaultsCommand : public Invocation {
 public:
  Flags flags() override {
    return {{"suites", "SUITE", "Default: smoke, gate and speed; on cuda also sanitizer", &suites_},
            {"--filter", "GLOB", "Only faults whose id, name or operator matches; repeatable",
             &filters_},
            {"--device", "cpu|cuda[:N]", "Default: cuda if it can be used", &request_.device},
            {"--jobs", "N", "Faults at once. Default: one a core", &jobs_, 1, 256},
            {"--memcheck", "", "Also try the usual practice under compute-sanitizer", &memcheck_},
            {"--out", "FILE", "Write the table as JSON", &out_}};
  }

  int run() override {
    auto faults = read_planted_faults();
    std::erase_if(faults, [&](const auto& fault) { return !is_wanted(fault); });
    if (faults.empty()) throw BadInput("--filter: no fault matches {}", join(filters_, " or "));
    request_.kernels = {"faults"};
    const auto lineup = line_up(request_);
    const bool on_cuda = lineup.worker.device.type == KVGATE_CUDA;
    if (memcheck_ && !on_cuda) throw CannotRun("--memcheck needs --device cuda");
    if (suites_.empty()) {
      suites_ = {"smoke", "gate", "speed"};
      if (on_cuda) suites_.emplace_back("sanitizer");
    }

    std::vector<Quarry> quarries;
    std::vector<std::string> absent;
    for (const auto& fault : faults) {
      const auto subject = std::ranges::find(lineup.subjects, fault.kernel, &Subject::label);
      if (subject == lineup.subjects.end()) {
        absent.push_back(fault.id);
      } else {
        const auto why = fault.unseen.find(device_type_name(lineup.worker.device.type));
        quarries.push_back({fault, &*subject, why != fault.unseen.end() ? why->second : ""});
      }
    }
    const auto device = lineup.worker.device.text();
    if (quarries.empty()) throw CannotRun("{} cannot run on {}", join(absent, ", "), device);
    // A long run must not end in a file that cannot be written.
    if (!out_.empty()) write_hunt(out_, {}, lineup.device_facts);
    fmt::print("trying {} planted faults on {} ({})\n", quarries.size(), device,
               std::get<std::string>(lineup.device_facts.at("name")));
    std::fflush(stdout);
    hunt(quarries, {lineup.worker, suites_, jobs_, memcheck_, print_progress});

    if (!out_.empty()) write_hunt(out_, quarries, lineup.device_facts);
    print_table(quarries);
    fmt::print("\n");
    if (!absent.empty()) fmt::print("not on {}: {}\n", device, join(absent, ", "));
    print_scores(quarries, memcheck_);
    return status_of(quarries);
  }

 private:
  bool is_wanted(const PlantedFault& fault) const {
    const auto name = fault.kernel.substr(fault.kernel.find(':') + 1);
    return filters_.empty() || std::ranges::any_of(filters_, [&](const std::string& glob) {
             return matches_glob(glob, fault.id) || matches_glob(glob, name) ||
                    matches_glob(glob, fault.op);
           });
  }

  static void print_progress(const Quarry& quarry) {
    const auto& failure = quarry.gate.failure;
    if (!failure) return;
    fmt::print(stderr, "found: {} in {}, by {}: {}\n", quarry.fault.id, quarry.gate.suite,
               failure->check, failure->finding->kind);
  }

  static int status_of(const std::vector<Quarry>& quarries) {
    int status = exit_passed;
    for (const auto& quarry : quarries) {
      const bool excused = !quarry.gate.failure && !quarry.excuse.empty();
      if (!quarry.is_caught() && !excused) return exit_finding;
      if (usual_verdict(quarry) == "not run") status = exit_not_run;
    }
    return status;
  }

  std::vector<std::string> suites_;
  std::vector<std::string> filters_;
  LineupRequest request_;
  Index jobs_ = 0;
  bool memcheck_ = false;
  std::string out_;
};

const bool faults_added = add_command<FaultsCommand>(
    "faults", "Run every planted fault, and show which check catches it");

}  // namespace
}  // namespace kvgate::harness
