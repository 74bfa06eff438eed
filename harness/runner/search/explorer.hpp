// Seeded random cases: any combination of a suite's axis values, with numbers that it does not
// list.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/suites/group.hpp"

namespace kvgate::harness {

class Explorer {
 public:
  // Small cases find as much as large ones, and many more of them fit in a night.
  static constexpr Index max_bytes = Index{8} << 20;
  static constexpr double max_flops = 1e8;

  // Only these operators' groups are used.
  Explorer(const std::vector<Group>& groups, const std::vector<std::string>& operators, Index seed);

  // It depends on the seed and the number alone. Its checks are guard, values and one other stock
  // check. Nothing if no valid, small case turned up.
  std::optional<SuiteEntry> draw(Index number) const;

 private:
  std::vector<std::vector<const Group*>> groups_;  // By operator.
  Index seed_;
};

}  // namespace kvgate::harness
