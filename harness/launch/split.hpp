// One problem as the problems of several devices, as an engine would deal it out.
#pragma once

#include <functional>
#include <vector>

#include "harness/cases/placement.hpp"
#include "harness/launch/kernel.hpp"

namespace kvgate::harness {

struct DevicePart {
  int device;
  Problem problem;
};

struct Split {
  std::vector<DevicePart> shards = {};
  // Writes the outputs of `whole` from those of the shards, as the kernel left them.
  std::function<void(const Problem& whole, const std::vector<Problem>& shards)> join = {};
};

Split split_by_requests(const Problem& whole, int devices);
Split split_by_heads(const Problem& whole, int devices);
Split split_by_context(const Problem& whole, const Placement& placement,
                       const Declaration& declaration);

// For any placement. Where each device has all of the problem, the last one's answer is the
// whole's.
Split split_problem(const Prepared& whole, const Placement& placement);

// Throws NotSupported unless the kernel takes the shard, on the terms on which it took the whole.
Prepared accept_shard(Kernel& kernel, const Prepared& whole, const DevicePart& shard);

// Judges a joined answer, allowing for the parts that were rounded before they were merged.
Judgement judge_joined(const Operator& op, const Prepared& whole, const Placement& placement,
                       Problem after);

}  // namespace kvgate::harness
