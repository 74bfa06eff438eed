// One group of a suite: a space of cases of one operator, and how much of it to take.
#pragma once

#include <limits>
#include <map>
#include <string>
#include <vector>

#include "harness/core/text.hpp"
#include "harness/suites/suite.hpp"

namespace kvgate::harness {

// An axis, or a bundle of axes that vary together. Every level sets the same axes.
struct Factor {
  std::string name;
  std::vector<Pairs> levels;
};

// Matches a case that has, on each of these axes, one of these values.
using Exclusion = std::map<std::string, std::vector<std::string>>;

struct Group {
  static constexpr int every_case = 0;

  Case base;  // What the factors leave alone.
  std::string name = {};
  std::string place = {};  // In its file.
  std::vector<std::string> checks = {};
  std::vector<Factor> factors = {};
  std::vector<Exclusion> exclusions = {};
  int cover = 2;
  Index least_cases = 0;
  double max_bytes = std::numeric_limits<double>::infinity();
  double max_flops = std::numeric_limits<double>::infinity();
  double cpu_share = 1;
  bool fitted = false;        // Whether its cases may be moved to ones that the kernel supports.
  bool may_be_empty = false;  // As it may be with shapes that it was not written for.

  // Both are asked of valid cases.
  bool excludes(const Case& c) const;
  bool affords(const Case& c) const;

  // About how many cases it has, and how many combinations it must keep track of; without
  // expanding.
  double planned_cases() const;
  double planned_tuples() const;

  // Throws BadInput if it has no case at all, and may not be empty.
  std::vector<Case> expand(const SuiteContext& context) const;
};

}  // namespace kvgate::harness
