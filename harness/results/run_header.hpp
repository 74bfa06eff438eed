// What a results file says of the run as a whole.
#pragma once

#include <string>
#include <vector>

#include <array>
#include <map>
#include <optional>
#include "harness/core/finding.hpp"
#include "harness/core/json_fwd.hpp"
#include "harness/launch/catalogue.hpp"

namespace kvgate::harness {

constexpr int schema_version = 1;

struct Shard {
  Index index = 1;
  Index count = 1;
};

// By check, operator and reason: how many cases the check meant nothing for.
using Inapplicable = std::map<std::array<std::string, 3>, Index>;

struct RunHeader {
  struct SuiteUsed {
    std::string name;
    Index version;
    std::string hash;
    std::optional<Index> draw = {};
  };
  struct KernelUsed {
    std::string name;
    std::string given;
    std::string role;  // "subject" or "against".
    std::string hash;  // Of its library's file.
    std::vector<KernelInfo> operators;
  };

  std::string command;
  std::string guard;
  Facts device = {};
  Facts readings = {};
  std::string commit = {};  // Of the kernel under test.
  std::vector<SuiteUsed> suites = {};
  Shard shard = {};
  std::vector<KernelUsed> kernels = {};
  Facts settings = {};  // The flags and variables that a verdict may depend on.
  Inapplicable inapplicable = {};
};

// With the time, the host and kvgate's version.
Json as_json(const RunHeader& header);

// Why a run under the second header cannot go on from one under the first, or nothing.
std::string why_different(const Json& before, const Json& now);

}  // namespace kvgate::harness
