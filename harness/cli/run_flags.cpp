#include "harness/cli/run_flags.hpp"

#include <fmt/chrono.h>

#include <cstdlib>
#include <ctime>
#include <set>
#include "harness/checks/check.hpp"
#include "harness/cli/console.hpp"
#include "harness/suites/inputs/model/model.hpp"
#include "harness/suites/inputs/trace.hpp"

namespace kvgate::harness {
namespace {

constexpr Index max_compiles_in_gate = 64;

void append(Flags& flags, const Flags& more) {
  flags.insert(flags.end(), more.begin(), more.end());
}

}  // namespace

void SelectionFlags::add_to(Flags& flags) {
  append(
      flags,
      {{"targets", "SUITE|CASE-ID", "Suites, suite files and case ids", &targets},
       {"--filter", "GLOB", "Only cases whose id, operator or row matches; repeatable", &filters},
       {"--shard", "I/N", "Only the Ith of N parts, from 1", &shard},
       {"--seed", "N", "Added to the seed of every case", &seed},
       {"--draw", "N", "The seed of nightly's moving cases. Default: today, as YYYYMMDD", &draw},
       {"--model", "CONFIG.json",
        "The operators and shapes of this model; also its folder, or a GGUF file", &model},
       {"--tp", "N", "With --model: the shapes on one of N tensor-parallel ranks", &ranks, 1, 1024},
       {"--trace", "FILE", "Batches with the lengths of this trace's requests", &trace}});
}

Selection SelectionFlags::selection(const std::string& usual, bool timed) const {
  Selection selection{
      .targets = targets, .filters = filters, .shard = parse_shard(shard), .seed = seed};
  selection.draw =
      draw ? *draw : *parse_integer(fmt::format("{:%Y%m%d}", fmt::gmtime(std::time(nullptr))));
  if (ranks && model.empty()) throw BadInput("--tp needs --model");
  auto& workload = selection.workload;
  if (!model.empty()) workload = read_model(model, ranks.value_or(1));
  for (const auto& kind : workload.kinds) {
    fmt::print(stderr, "{:>4} {}: {}\n", kind.count > 0 ? fmt::format("{} x", kind.count) : "",
               printable(kind.text),
               kind.why_uncovered.empty() ? "covered" : "NOT covered: " + kind.why_uncovered);
  }
  if (!model.empty() && workload.layers.empty())
    throw CannotRun("kvgate covers none of the layers of {}", model);
  if (!trace.empty()) workload.batches = trace_batches(trace, {timed ? 64 : 4, 16});
  workload.timed = timed;
  if (targets.empty()) selection.targets = {workload.empty() ? usual : workload.usual_suite()};
  return selection;
}

void KernelFlags::add_to(Flags& flags) {
  append(
      flags,
      {{"--kernel", "LIBRARY[:NAME][,option=value]",
        "A name from `kvgate list kernels`, or a path; repeatable. Default: kvgate's own",
        &request.kernels},
       {"--like", "INTERFACE",
        "For a plain Python function: whose way of calling it has. Default: by its signature",
        &request.like},
       {"--operator", "FILE", "Operators of your own, if the kernel's file lacks them; repeatable",
        &request.operators},
       {"--device", "DEVICE",
        "cpu, cuda[:N], hip[:N] or a plug-in's path. Default: cuda if there is a GPU",
        &request.device},
       {"--compile-timeout", "S", "Seconds for a kernel to load, or to compile. Default: 1800",
        &request.limits.compile_seconds, 0.01, 1e6},
       {"--timeout", "S", "Seconds before a call counts as a hang. Default: 20",
        &request.limits.kernel_seconds, 0.01, 1e6},
       {"--max-faults", "N",
        "Stop a kernel after this many faults. Default: 12 on cuda, 100 on cpu", &max_faults, 1}});
}

CheckOptions KernelFlags::plain_run(const RunTargets& targets) const {
  CheckOptions options{.max_faults = max_faults};
  options.runner.worker = targets.worker;
  options.runner.guard = GuardMode::canary;
  options.runner.repeat = false;
  return options;
}

void CompileFlags::add_to(Flags& flags) {
  flags.push_back({"--max-compiles", "N",
                   "Compile keys for a kernel and operator. Default: 64 in gate, otherwise all",
                   &max_compiles, 1});
}

std::optional<Index> CompileFlags::limit(const Selection& selection) const {
  const bool gate = selection.targets == std::vector<std::string>{"gate"};
  return gate ? max_compiles.value_or(max_compiles_in_gate) : max_compiles;
}

void CheckFlags::add_to(Flags& flags) {
  append(
      flags,
      {{"--check", "NAME[,NAME]", "Only these checks; see `kvgate list checks`", &check_lists},
       {"--guard", "pages|canary", "canary sets no guard pages, and sees no stray reads", &guard},
       {"--jobs", "N", "Workers at once. Default: one a core, up to 8", &jobs, 1, 256}});
}

std::vector<std::string> CheckFlags::checks() const {
  std::vector<std::string> names;
  for (const auto& name : split(join(check_lists, ","), ',')) {
    names.push_back(Checks::find(name).name());
  }
  return names;
}

CheckOptions CheckFlags::options(const KernelFlags& kernels) const {
  if (guard != "pages" && guard != "canary") {
    throw BadInput("--guard: {}", unknown("mode", guard, {"pages", "canary"}));
  }
  return {.runner = {.guard = guard == "pages" ? GuardMode::pages : GuardMode::canary},
          .max_faults = kernels.max_faults,
          .workers = jobs};
}

void OutputFlags::add_to(Flags& flags) {
  append(
      flags,
      {{"--require", "GLOB", "Fail if a case that matches is unsupported; repeatable", &required},
       {"--out", "FILE", "Write the results as JSON", &out},
       {"--junit", "FILE", "Write the results as JUnit XML", &junit},
       {"--resume", "", "Keep the cases that an earlier run with this --out finished", &resume},
       {"--dry-run", "", "Print the cases that would run, as JSON, and stop", &dry_run},
       {"--commit", "ID", "The kernel's commit, for the results. Default: the one that CI names",
        &commit}});
}

Facts settings_of(const Flags& flags) {
  const std::set<std::string> harmless{"--once",
                                       "--out",
                                       "--junit",
                                       "--resume",
                                       "--dry-run",
                                       "--jobs",
                                       "--max-faults",
                                       "--compile-timeout",
                                       "--write-known-failures",
                                       "--device",
                                       "--draw"};
  Facts settings;
  for (const auto& flag : flags) {
    if (harmless.contains(flag.name)) continue;
    std::visit(
        [&]<class Value>(const Value* value) {
          if constexpr (std::is_same_v<Value, std::vector<std::string>>) {
            settings[flag.name] = join(*value, " ");
          } else if constexpr (std::is_same_v<Value, std::optional<Index>>) {
            settings[flag.name] = *value ? std::to_string(**value) : "";
          } else {
            settings[flag.name] = fmt::format("{}", *value);
          }
        },
        flag.target);
  }
  for (const char* name : {"KVGATE_PYTHON", "KVGATE_GUARD_TORCH", "PYTHONPATH", "LD_LIBRARY_PATH",
                           "LD_PRELOAD", "TRITON_INTERPRET"}) {
    const char* value = std::getenv(name);
    settings[name] = value != nullptr ? value : "";
  }
  return settings;
}

}  // namespace kvgate::harness
