// The order and the number of the cases of kernels that compile just in time.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "harness/runner/plan.hpp"

namespace kvgate::harness {

bool compiles_just_in_time(const KernelUnderTest& subject);

// Those of these new jobs that belong in the run, and that the kernel supports.
using Admits = std::function<std::vector<Job>(std::vector<Job>)>;

// Takes one subject's jobs. One of each compile key comes first, so that workers compile different
// keys at once, and the rest follow by key. Those of keys beyond `max_keys` for an operator are
// left out, unless they are required, and some are moved to the other keys.
std::vector<Job> order_by_compile_key(const std::vector<Job>& jobs, std::optional<Index> max_keys,
                                      const Admits& admits);

}  // namespace kvgate::harness
