#include <algorithm>

#include "harness/cli/console.hpp"
#include "harness/cli/run_flags.hpp"
#include "harness/core/json.hpp"
#include "harness/core/version.hpp"
#include "harness/results/serialise.hpp"
#include "harness/runner/judge_run.hpp"

namespace kvgate::harness {
namespace {

Json candidate_json(const Candidate& candidate, Index rank) {
  Json json{{"file", candidate.file},
            {"verdict", name_of(candidate.verdict)},
            {"cases_passed", candidate.cases_passed},
            {"cases_declined", candidate.cases_declined},
            {"declaration", candidate.declaration}};
  if (!candidate.in_the_running()) {
    json["reason"] = candidate.reason;
    if (candidate.failure) json["failure"] = as_json(*candidate.failure);
    return json;
  }
  json["rank"] = rank;
  json["time_us"] = candidate.time_us();
  for (const auto& record : candidate.timings) json["timings"].push_back(as_json(record));
  return json;
}

class JudgeCommand : public Invocation {
 public:
  Flags flags() override {
    Flags flags{
        {"folder", "FOLDER", "Each .py and .so file in it is a candidate", &folder_},
        {"--time", "SUITE|CASE-ID", "What to rank them on; repeatable. Default: board", &timed_},
        {"--suite", "SUITE|CASE-ID", "What they must pass; repeatable. Default: smoke", &checked_},
        {"--entry", "NAME", "The kernel, function or class to take from each file", &entry_},
        {"--declare", "KEY=VALUE", "Holds for every candidate; repeatable", &declared_},
        {"--samples", "N", "Of each timing. Default: 21", &samples_, 1, 100000},
        {"--out", "FILE", "Write the JSON here, and not to standard output", &out_}};
    kernels_.add_to(flags);
    checking_.add_to(flags);
    std::erase_if(flags, [](const Flag& flag) { return flag.name == "--kernel"; });
    std::ranges::find(flags, "--jobs", &Flag::name)->help =
        "Candidates that are checked at once. Default: one a core";
    return flags;
  }

  int run() override {
    const Stopwatch watch;
    auto candidates = find_candidates();
    const auto usual = [](const std::vector<std::string>& given, const char* suite) {
      return given.empty() ? std::vector<std::string>{suite} : given;
    };
    const JudgeOptions options{kernels_.request,
                               {.targets = usual(checked_, "smoke"), .checks = checking_.checks()},
                               {.targets = usual(timed_, "board")},
                               checking_.options(kernels_),
                               samples_};
    for (const auto* targets : {&checked_, &timed_, &kernels_.request.operators})
      for (const auto& target : *targets) note_input(target);
    claim_output("--out", out_);
    const auto device = judge_candidates(candidates, options);

    std::ranges::stable_sort(candidates, {}, [](const Candidate& one) {
      return one.in_the_running() ? one.time_us() : INFINITY;
    });
    auto list = Json::array();
    for (const auto& candidate : candidates) {
      list.push_back(candidate_json(candidate, std::ssize(list) + 1));
      print_candidate(candidate, std::ssize(list));
    }
    const auto text = dump({{"schema_version", 1},
                            {"kvgate", as_json(build_facts())},
                            {"device", as_json(device)},
                            {"suites", options.checked.targets},
                            {"timed", options.timed.targets},
                            {"seconds", watch.seconds()},
                            {"candidates", list}}) +
                      "\n";
    out_.empty() ? fmt::print("{}", text) : write_file(out_, text);
    const auto ranked = std::ranges::count_if(candidates, &Candidate::in_the_running);
    fmt::print(stderr, "ranked {} of {} in {:.1f} s\n", ranked,
               counted(std::ssize(candidates), "candidate"), watch.seconds());
    if (ranked > 0) return exit_passed;
    return std::ranges::count(candidates, Verdict::fail, &Candidate::verdict) > 0 ? exit_finding
                                                                                  : exit_not_run;
  }

 private:
  std::vector<Candidate> find_candidates() const {
    if (folder_.empty()) throw BadInput("name a folder: kvgate judge FOLDER");
    if (std::error_code ignored; !std::filesystem::is_directory(folder_, ignored))
      throw BadInput("{} is no folder", folder_);
    Declaration().with(join(declared_, ","));
    std::string rest = entry_.empty() ? "" : ":" + entry_;
    for (const auto& pair : split(join(declared_, ","), ',')) rest += ",declare." + pair;
    std::vector<Candidate> candidates;
    for (const std::string extension : {".py", ".so"}) {
      for (const auto& stem : stems_in(folder_, extension)) {
        // Such a file is for the candidates to import.
        if (stem.starts_with('_') || stem.starts_with('.')) continue;
        const auto path = Path(folder_) / (stem + extension);
        note_input(path);
        candidates.push_back({stem + extension, path.string() + rest});
      }
    }
    if (candidates.empty()) throw BadInput("{} has no .py or .so file", folder_);
    return candidates;
  }

  static void print_candidate(const Candidate& candidate, Index rank) {
    const auto file = printable(candidate.file);
    if (candidate.in_the_running())
      return fmt::print(stderr, "{:>11}  {}  {:.2f} us\n", rank, file, candidate.time_us());
    fmt::print(stderr, "{:>11}  {}  {}\n", name_of(candidate.verdict), file,
               printable(candidate.reason));
  }

  std::string folder_;
  std::vector<std::string> timed_;
  std::vector<std::string> checked_;
  std::string entry_;
  std::vector<std::string> declared_;
  Index samples_ = BenchOptions().samples;
  std::string out_;
  KernelFlags kernels_;
  CheckFlags checking_;
};

const bool judge_added = add_command<JudgeCommand>(
    "judge", "Which of a folder's kernels are right, and which is fastest?");

}  // namespace
}  // namespace kvgate::harness
