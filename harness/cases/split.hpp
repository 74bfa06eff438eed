// One problem as the problems of several devices, as an engine would deal it out.
#pragma once

#include <functional>
#include <vector>
#include "harness/cases/declaration.hpp"
#include "harness/cases/description.hpp"
#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

struct DevicePart {
  int device;
  Problem problem;
};

struct Split {
  std::vector<DevicePart> shards = {};
  // Writes the outputs of `whole` from those of the shards, as the kernel left them.
  std::function<void(const Problem& whole, const std::vector<Problem>& shards)> join = {};
  // If the join rounds: changes the joined problem and the declaration so that the bound allows it.
  std::function<void(Problem& after, Declaration& declaration)> allow_for_join = {};
};

struct SplitAxis {
  std::string name;
  Index size;
};

// Each device gets a slice of the tensors that have the axis as a dim, and all of the others.
Split split_along(const Description& description, const Problem& whole, const SplitAxis& axis,
                  int devices);

// Each of the devices from `first` on gets all of it, and the last one's answer is the whole's.
Split whole_on(const Problem& whole, int first, int devices);

}  // namespace kvgate::harness
