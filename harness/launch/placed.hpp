// A kernel on a case whose placement has several devices.
#pragma once

#include "harness/cases/placement.hpp"
#include "harness/cases/split.hpp"
#include "harness/launch/kernel.hpp"

namespace kvgate::harness {

// For any placement.
Split split_problem(const Case& c, const Prepared& whole);

// Throws NotSupported unless the kernel takes the shard, on the terms on which it took the whole.
Prepared accept_shard(Kernel& kernel, const Prepared& whole, const DevicePart& shard);

Judgement judge_joined(const Case& c, const Prepared& whole, const Split& split, Problem after);

// For the record: how many logical devices there are, and which of them are real. Throws CannotRun
// if the case asks for more real ones than there are.
Facts topology(const Case& c, int devices, const Device& device);

}  // namespace kvgate::harness
