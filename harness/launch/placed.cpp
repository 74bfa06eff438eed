#include "harness/launch/placed.hpp"

#include <algorithm>
#include "harness/core/error.hpp"
#include "harness/launch/cuts.hpp"
#include "harness/launch/trial.hpp"

namespace kvgate::harness {

Split split_problem(const Case& c, const Prepared& whole) {
  const Placement placement(c);
  if (placement.splits()) {
    const Declaration& declaration = whole.conventions.declaration;
    auto split = c.op().split(c, whole.problem, placement, declaration);
    for (auto& shard : split.shards) {
      lay_out_cuts(shard.problem, declaration);
      shard.problem.allocate();
      fill_cuts(shard.problem, declaration);
    }
    return split;
  }
  const bool remote = placement.kind == Placement::Kind::remote;
  return whole_on(whole.problem, remote ? placement.devices - 1 : 0, placement.devices);
}

Prepared accept_shard(Kernel& kernel, const Prepared& whole, const DevicePart& shard) {
  auto prepared = kernel.accept(shard.problem, whole.conventions);
  if (prepared.conventions.declaration != whole.conventions.declaration) {
    throw NotSupported("the kernel declares other conventions for a shard than for the whole case");
  }
  return prepared;
}

Judgement judge_joined(const Case& c, const Prepared& whole, const Split& split, Problem after) {
  auto declaration = whole.conventions.declaration;
  if (split.allow_for_join) split.allow_for_join(after, declaration);
  return c.op()
      .expect(whole.problem, declaration, Trial::max_reference_flops)
      ->judge(whole.problem, after);
}

Facts topology(const Case& c, int devices, const Device& device) {
  const int gpus = device.type() == KVGATE_CPU ? 0 : device.physical_count();
  if (c.text("gpus") == "real" && gpus < devices) {
    throw CannotRun("the case asks for {} real GPUs, and this run has {}", devices, gpus);
  }
  std::vector<std::string> homes(devices, "cpu");
  for (int logical = 0; gpus > 0 && logical < devices; ++logical) {
    homes[logical] = fmt::format("gpu{}", logical % gpus);
  }
  return {{"devices", Index{devices}},
          {"real_gpus", Index{std::min(gpus, devices)}},
          {"topology", join(homes, ",")}};
}

}  // namespace kvgate::harness
