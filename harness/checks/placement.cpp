#include "harness/cases/placement.hpp"

#include <algorithm>
#include <array>
#include <deque>

#include "harness/cases/lengths.hpp"
#include "harness/checks/check.hpp"
#include "harness/core/scope_exit.hpp"
#include "harness/launch/placed.hpp"
#include "harness/launch/trial.hpp"

namespace kvgate::harness {
namespace {

constexpr int input_copies = 4;

// Under layers and pipelines, and when it is remote, device 0 stays current, as in an engine that
// drives every device from one thread.
LaunchOptions far_from_first(int device) { return {.device = device, .current = 0}; }

void run_remote(Trial& trial, int device) {
  // What a kernel sets up once must not be for the first device alone.
  trial.baseline();
  const auto& prepared = trial.prepared();
  trial.judge(prepared.problem, Launch(trial.kernel(), prepared, far_from_first(device)).execute());
}

void run_split(Trial& trial) {
  const auto& whole = trial.prepared();
  const auto split = split_problem(trial.c(), whole);
  std::deque<Launch> launches;
  for (const auto& shard : split.shards) {
    launches.emplace_back(trial.kernel(), accept_shard(trial.kernel(), whole, shard),
                          LaunchOptions{.device = shard.device});
  }
  for (auto& launch : launches) {
    launch.plan();
    launch.run();
  }
  std::vector<Problem> parts;
  parts.reserve(launches.size());
  for (auto& launch : launches) parts.push_back(launch.collect());

  const auto after = whole.problem.with_own_outputs();
  split.join(after, parts);
  trial.require_pass(judge_joined(trial.c(), whole, split, after));
}

// Every layer has the page table of device 0. An engine copies it for a kernel that refuses it, or
// that does not claim to notice.
void run_layers(Trial& trial, int devices) {
  const auto& prepared = trial.prepared();
  const TensorSpec* table = trial.c().op().description().tensor(TensorRole::index);
  bool shares_table = table != nullptr && trial.kernel().has("validates");
  for (int device = 0; device < devices;) {
    auto options = far_from_first(device);
    if (shares_table) options.misplaced = {{table->name, 0}};
    try {
      trial.judge(prepared.problem, Launch(trial.kernel(), prepared, options).execute());
      ++device;
    } catch (const Failure& failure) {
      if (!shares_table || failure.finding.kind != "refused") throw;
      shares_table = false;
    }
  }
}

Case next_step_of(const Case& c) {
  auto next = c.with("seed", c.integer("seed") ^ 1);
  const auto shorter = fmt::format("upto-{}", std::max<Index>(longest_of(c) - 1, 1));
  return next.changed({{c.axis(AxisRole::length), shorter}}).value_or(next);
}

// The host queues every step of every stage without waiting. Each stage has four copies of the
// inputs, and a step waits for the same step of the stage before it.
void run_pipeline(Trial& trial, int stages) {
  Trial other(trial.kernel(), next_step_of(trial.c()));
  const auto step_of = [&](std::size_t copy) -> Trial& { return copy % 2 == 0 ? trial : other; };
  auto& services = trial.kernel().context().services;
  std::deque<Launch> launches;
  for (int copy = 0; copy < stages * input_copies; ++copy) {
    auto options = far_from_first(copy / input_copies);
    options.isolated = false;
    launches.emplace_back(trial.kernel(), step_of(copy).prepared(), options);
  }
  // The later copies run twice, so that more steps than copies are in flight.
  constexpr std::array order{0, 1, 2, 3, 1, 2, 3};
  std::array<Event, order.size()> handed_over{};
  for (int stage = 0; stage < stages; ++stage) {
    trial.device().stall(launches[stage * input_copies].stream());
    for (std::size_t step = 0; step < order.size(); ++step) {
      auto& launch = launches[stage * input_copies + order.at(step)];
      if (stage > 0) services.wait(launch.stream(), handed_over.at(step));
      launch.plan();
      launch.run();
      handed_over.at(step) = services.record(launch.stream());
    }
  }
  for (std::size_t copy = 0; copy < launches.size(); ++copy) {
    const auto& before = launches[copy].problem();
    trial.require_pass(step_of(copy).expectation().judge(before, launches[copy].collect()));
  }
}

class PlacementCheck : public Check {
 public:
  PlacementCheck()
      : Check({"placement", "on several logical devices, each cut off from the others' memory",
               110}) {}

  void run(Trial& trial) const override {
    using Kind = Placement::Kind;
    // A case with no placement of its own runs on a second device.
    const Placement placement(trial.c());
    const int devices = std::max(placement.devices, 2);
    trial.notes().facts = topology(trial.c(), devices, trial.device());

    auto& services = trial.kernel().context().services;
    services.watch_order(true);
    const ScopeExit stop_watching([&] { services.watch_order(false); });
    if (placement.splits()) return run_split(trial);
    if (placement.kind == Kind::layers) return run_layers(trial, devices);
    if (placement.kind == Kind::pipeline) return run_pipeline(trial, devices);
    run_remote(trial, devices - 1);
  }
};

const bool placement_added = Checks::add(std::make_unique<PlacementCheck>());

}  // namespace
}  // namespace kvgate::harness
