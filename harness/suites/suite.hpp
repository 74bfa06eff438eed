// A suite file, expanded to its cases. docs/suites.md gives the format.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "harness/cases/case.hpp"
#include "harness/suites/inputs/workload.hpp"
#include "kvgate/kernel.h"

namespace kvgate::harness {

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
  std::vector<std::string> notes = {};   // What the user should be told about them.
};

struct SuiteContext {
  kvgate_device_type device = KVGATE_CUDA;  // On cpu a suite may be a subset of its cases.
  // For each of these cases, whether the kernel supports it. Unset, every case is supported.
  std::function<std::vector<bool>(const std::vector<Case>&)> supported = {};
  Workload workload = {};
};

// Those that come with kvgate.
std::vector<std::string> suite_names();

// Takes one of those names, or the path of a suite, of a dump, or of a flashinfer-bench definition
// or its workloads. Throws BadInput with the file and the place.
Suite load_suite(const std::string& name_or_path, const SuiteContext& context = {});

}  // namespace kvgate::harness
