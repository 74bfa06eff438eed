// The verdict on one kernel, on one case, under one check.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "harness/core/finding.hpp"
#include "harness/launch/timing/timing.hpp"

namespace kvgate::harness {

enum class Verdict { pass, fail, unsupported, not_run, known_failure };

constexpr std::array<std::string_view, 5> verdict_names{"pass", "fail", "unsupported", "not_run",
                                                        "known_failure"};

constexpr std::string_view name_of(Verdict verdict) {
  return verdict_names.at(static_cast<std::size_t>(verdict));
}

struct Record {
  std::string case_id;
  std::string kernel;
  std::string check;
  std::string device;
  std::string name = {};  // Of the suite's row or group.

  Verdict verdict = Verdict::pass;
  std::string reason = {};  // Why it is unsupported, was not run or is known to fail.
  std::optional<double> bound_share = {};
  std::string bound = {};                               // What the bound rests on.
  std::map<std::string, std::string> declaration = {};  // The keys that `query` changed.
  double seconds = 0;
  Facts facts = {};
  std::optional<Finding> finding = {};
  std::string repeats = {};  // What happened when the failure was tried again.
  std::string again = {};    // The command that reproduces it.
  std::optional<Timing> timing = {};

  std::string op() const { return case_id.substr(0, case_id.find('/')); }
  // No two records of a run share it.
  std::string key() const { return case_id + '\n' + kernel + '\n' + check; }
};

}  // namespace kvgate::harness
