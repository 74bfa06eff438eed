#include <algorithm>
#include <array>

#include "harness/cli/command.hpp"
#include "harness/cli/console.hpp"
#include "harness/cli/report.hpp"
#include "harness/suites/inputs/dumps/replay.hpp"

namespace kvgate::harness {
namespace {

Flag::Target target_of(const Flags& flags, const std::string& name) {
  return std::ranges::find(flags, name, &Flag::name)->target;
}

void copy_value(const Flag::Target& from, const Flag::Target& to) {
  std::visit([&](auto* value) { *std::get<decltype(value)>(to) = *value; }, from);
}

// `check` and then `bench`, on the dumps' cases.
class ReplayCommand : public Invocation {
 public:
  Flags flags() override {
    Flags flags{{"files", "FILE.safetensors", "Dumps, as docs/inputs.md describes them", &files_}};
    for (const auto& flag : check_->flags()) {
      if (!chooses_cases(flag.name)) flags.push_back(flag);
    }
    flags.push_back(
        {"--bench-out", "FILE", "Write the timings as JSON", target_of(bench_->flags(), "--out")});
    return flags;
  }

  int run() override {
    if (files_.empty()) throw BadInput("name a dump: kvgate replay FILE.safetensors");
    const Flags checking = check_->flags();
    const Flags timing = bench_->flags();
    auto& ids = *std::get<std::vector<std::string>*>(target_of(checking, "targets"));
    const auto value = [](const Flags& flags, const char* name) {
      return *std::get<std::string*>(target_of(flags, name));
    };
    const auto files_of = [&](const char* name) {
      return *std::get<std::vector<std::string>*>(target_of(checking, name));
    };
    load_operators(files_of("--operator"));
    for (const auto& file : files_) ids.push_back(replay_case(file).id());
    const OutputFlags times{.out = value(timing, "--out")};
    if (!times.out.empty() && is_same_place(times.out, value(checking, "--out"))) {
      throw BadInput("--out and --bench-out name the same file, {}", times.out);
    }
    claim_output("--out", times.out);
    for (const char* name : {"targets", "--kernel", "--operator", "--device", "--timeout",
                             "--compile-timeout", "--commit"}) {
      copy_value(target_of(checking, name), target_of(timing, name));
    }
    // The time of a wrong answer means nothing.
    const int status = check_->run();
    if (status == exit_passed) return bench_->run();
    replace_outputs(times, {.command = "bench", .guard = "none"},
                    "the checks did not pass, so nothing was timed");
    return status;
  }

 private:
  static bool chooses_cases(const std::string& flag) {
    constexpr std::array names{"targets", "--filter", "--shard", "--seed",
                               "--model", "--tp",     "--trace"};
    return std::ranges::count(names, flag) > 0;
  }

  std::unique_ptr<Invocation> check_ = Commands::find("check").invoke();
  std::unique_ptr<Invocation> bench_ = Commands::find("bench").invoke();
  std::vector<std::string> files_;
};

const bool replay_added = add_command<ReplayCommand>(
    "replay", "Validate, check and time tensors that were dumped from an engine");

}  // namespace
}  // namespace kvgate::harness
