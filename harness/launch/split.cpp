#include "harness/launch/split.hpp"

#include <algorithm>

#include "harness/launch/trial.hpp"
#include "harness/tensors/slices.hpp"
#include "references/attention.hpp"

namespace kvgate::harness {
namespace {

Split whole_on(const Problem& whole, int first_device, int devices) {
  Split split{.join = [](const Problem& joined, const std::vector<Problem>& shards) {
    for (std::size_t index = 0; index < joined.buffers.size(); ++index) {
      if (joined.buffers[index].role != Role::output) continue;
      const auto* const last = shards.back().buffers[index].host.get();
      for (const auto& [begin, end] : joined.buffers[index].live) {
        std::copy(last + begin, last + end, joined.buffers[index].host.get() + begin);
      }
    }
  }};
  for (int device = first_device; device < devices; ++device)
    split.shards.push_back({device, whole});
  return split;
}

// The census bound grows with the runs of neighbouring keys whose sums are rounded. Each device has
// its own splits, and each of its runs is rounded in a split and again in the device's output.
Index rounded_runs(const Problem& whole, const Placement& placement) {
  const bool interleaved = placement.kind == Placement::Kind::interleaved;
  const Index runs = interleaved ? whole.tensor("page_table").shape[1] : placement.devices;
  const Index splits =
      whole.uses("splits") ? placement.devices * whole.integer("splits") : ref::most_splits;
  return splits + 2 * runs;
}

}  // namespace

Split split_by_requests(const Problem& whole, int devices) {
  const Index batch = whole.tensor("q").shape[0];
  const Index tokens = whole.tensor("q").shape[1];
  const auto logits_of = [tokens](const Slice& requests) {
    return Slice{0, requests.begin * tokens, requests.count * tokens};
  };
  Split split;
  std::vector<Slice> slices;
  for (int device = 0; device < devices; ++device) {
    const Index begin = batch * device / devices;
    const Slice slice{0, begin, batch * (device + 1) / devices - begin};
    if (slice.count == 0) continue;
    auto& shard = split.shards.emplace_back(DevicePart{device, whole}).problem;
    for (const auto* name : {"q", "weights", "tree_mask", "page_table", "lengths", "out", "lse"}) {
      keep_slice(shard, name, slice);
    }
    keep_slice(shard, "logits", logits_of(slice));
    slices.push_back(slice);
  }
  split.join = [=](const Problem& joined, const std::vector<Problem>& shards) {
    for (std::size_t i = 0; i < shards.size(); ++i) {
      put_slice(joined, shards[i], "out", slices[i]);
      put_slice(joined, shards[i], "lse", slices[i]);
      put_slice(joined, shards[i], "logits", logits_of(slices[i]));
    }
  };
  return split;
}

Split split_problem(const Prepared& whole, const Placement& placement) {
  using Kind = Placement::Kind;
  const auto& problem = whole.problem;
  if (placement.kind == Kind::requests) return split_by_requests(problem, placement.devices);
  if (placement.kind == Kind::heads) return split_by_heads(problem, placement.devices);
  if (placement.merges())
    return split_by_context(problem, placement, whole.conventions.declaration);
  return whole_on(problem, placement.kind == Kind::remote ? placement.devices - 1 : 0,
                  placement.devices);
}

Prepared accept_shard(Kernel& kernel, const Prepared& whole, const DevicePart& shard) {
  auto prepared = kernel.accept(shard.problem, whole.conventions);
  if (prepared.conventions.declaration != whole.conventions.declaration) {
    throw NotSupported("the kernel declares other conventions for a shard than for the whole case");
  }
  return prepared;
}

Judgement judge_joined(const Operator& op, const Prepared& whole, const Placement& placement,
                       Problem after) {
  auto declaration = whole.conventions.declaration;
  if (placement.merges()) {
    // No output is coarser than BF16.
    if (declaration.text("partials") != "bf16") declaration = declaration.with("partials=output");
    after.scalars["splits"] = rounded_runs(whole.problem, placement);
    after.features.insert("splits");
  }
  return op.expect(whole.problem, declaration, Trial::max_reference_flops)
      ->judge(whole.problem, after);
}

}  // namespace kvgate::harness
