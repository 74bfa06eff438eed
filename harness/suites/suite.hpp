// A suite file, expanded to its cases. docs/suites.md gives the format.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <map>
#include <optional>
#include <set>
#include "harness/cases/case.hpp"
#include "harness/suites/inputs/workload.hpp"
#include "kvgate/kernel.h"

namespace kvgate::harness {

// The name of an entry that another run of the same suite need not have.
inline const std::string explored = "explored";

struct SuiteEntry {
  Case c;
  std::string name = {};                 // Of its row, such as "A1", or else of its group.
  std::vector<std::string> checks = {};  // Empty for every stock check.
};

struct Suite {
  std::string name;
  std::string description = {};
  Index version = 1;
  std::string hash = {};                 // Of the file and of those that it includes.
  std::vector<SuiteEntry> entries = {};  // No case is there twice.
  bool covers_kernel = false;           // Whether it exercises every feature that the kernel lists.
  std::optional<Index> draw = {};       // The seed of its moving cases, if it has any.
  std::vector<std::string> notes = {};  // What the user should be told about them.
};

struct SuiteContext {
  kvgate_device_type device = KVGATE_CUDA;  // On cpu a suite may be a subset of its cases.
  // For each of these cases, why the kernel does not support it, or nothing. Unset, it supports
  // all.
  std::function<std::vector<std::string>(const std::vector<Case>&)> why_unsupported = {};
  std::map<std::string, std::set<std::string>> features = {};  // That it lists, by operator.
  Workload workload = {};
  Index draw = 0;            // Seeds moving ranges.
  bool only_listed = false;  // Whether groups of operators that `features` lacks may be left out.

  std::vector<bool> supported(const std::vector<Case>& cases) const;
};

// Those that come with kvgate.
std::vector<std::string> suite_names();

// Takes one of those names, or the path of a suite, of a dump, or of a flashinfer-bench definition
// or its workloads. Throws BadInput with the file and the place.
Suite load_suite(const std::string& name_or_path, const SuiteContext& context = {});

}  // namespace kvgate::harness
