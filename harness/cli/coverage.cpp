#include <algorithm>

#include "harness/cases/operator.hpp"
#include "harness/cli/console.hpp"
#include "harness/cli/run_flags.hpp"
#include "harness/core/json.hpp"
#include "harness/results/tally.hpp"
#include "harness/runner/search/reach.hpp"

namespace kvgate::harness {
namespace {

Json coverage_of(const KernelUnderTest& subject, Reach& reach) {
  Json json{{"kernel", subject.label}, {"operators", Json::object()}, {"launched", Json::object()}};
  for (const auto& op : Operators::names()) {
    if (!subject.implements(op)) continue;
    auto missed = Json::array();
    for (const auto& [pair, id] : reach.pairs_missed(op))
      missed.push_back({{"features", pair}, {"case", id}});
    json["operators"][op] = {{"pairs_run", reach.pairs_run(op)}, {"pairs_never_run", missed}};
  }
  for (const auto& [name, cases] : reach.launched()) json["launched"][demangled(name)] = cases;
  if (const auto names = reach.never_launched()) {
    json["never_launched"] = Json::array();
    for (const auto& name : *names) json["never_launched"].push_back(demangled(name));
  }
  return json;
}

void print_reach(const Json& json) {
  fmt::print("{}\n", printable(as_text(json["kernel"])));
  for (const auto& [op, pairs] : json["operators"].items()) {
    fmt::print("  {}: {} of features ran, and {} never did\n", op,
               counted(std::ssize(pairs["pairs_run"]), "pair"), pairs["pairs_never_run"].size());
    for (const auto& missed : pairs["pairs_never_run"]) {
      fmt::print("    {} with {}, as in {}\n", as_text(missed["features"][0]),
                 as_text(missed["features"][1]), as_text(missed["case"]));
    }
  }
  if (json["launched"].empty()) return;
  const auto never = json.find("never_launched");
  fmt::print("  {} ran{}\n", counted(std::ssize(json["launched"]), "compiled variant"),
             never == json.end() ? "; only a shared object's others can be listed, by cuobjdump"
                                 : fmt::format(", and {} never did", never->size()));
  for (const auto& name : json.value("never_launched", Json::array()))
    fmt::print("    {}\n", printable(as_text(name)));
}

class CoverageCommand : public Invocation {
 public:
  Flags flags() override {
    Flags flags;
    cases_.add_to(flags);
    kernels_.add_to(flags);
    compiles_.add_to(flags);
    flags.push_back({"--json", "", "Print JSON, which also names all that ran", &json_});
    return flags;
  }

  int run() override {
    auto selection = cases_.selection("gate");
    const auto targets = find_targets(kernels_.request);
    selection.checks = {targets.worker.device.type == KVGATE_CUDA ? "launches" : "values"};
    const auto jobs = plan_checks(targets, selection, compiles_.limit(selection)).jobs;
    std::map<std::string, Reach> reaches;
    for (const auto& subject : targets.subjects) reaches.emplace(subject.label, subject);

    Tally tally;
    run_checks(jobs, kernels_.plain_run(targets), [&](const std::vector<Record>& records) {
      reaches.at(records.front().kernel).note(records);
      for (const auto& fresh : tally.add(records))
        fmt::print(stderr, "found: {}\n", printable(fresh.finding->message));
    });
    auto all = Json::array();
    for (const auto& subject : targets.subjects)
      all.push_back(coverage_of(subject, reaches.at(subject.label)));
    if (json_) fmt::print("{}\n", dump(all));
    if (!json_) std::ranges::for_each(all, print_reach);
    return tally.exit_status();
  }

 private:
  SelectionFlags cases_;
  KernelFlags kernels_;
  CompileFlags compiles_;
  bool json_ = false;
};

const bool coverage_added = add_command<CoverageCommand>(
    "coverage", "Which compiled variants and pairs of features does a suite reach?");

}  // namespace
}  // namespace kvgate::harness
