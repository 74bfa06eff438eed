// Checks and times many candidates for one job, of which any may be broken.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/runner/bench_run.hpp"
#include "harness/runner/check_run.hpp"
#include "harness/runner/plan.hpp"

namespace kvgate::harness {

struct Candidate {
  std::string file;
  std::string kernel;  // As --kernel takes it.

  Verdict verdict = Verdict::pass;
  std::string reason = {};             // Of any other verdict.
  std::optional<Record> failure = {};  // The first.
  // Whatever it declares, for any case, that is not the default.
  std::map<std::string, std::string> declaration = {};
  Index cases_passed = 0;
  Index cases_declined = 0;
  std::vector<Record> timings = {};

  bool in_the_running() const { return verdict == Verdict::pass; }
  // The geometric mean of its timings.
  double time_us() const;
};

struct JudgeOptions {
  TargetRequest request;  // With no kernels.
  Selection checked;
  Selection timed;
  CheckOptions checking;
  Index samples = 0;
};

// Gives each candidate its verdict, and returns the device's facts. Throws BadInput and CannotRun
// only for what is no one candidate's fault, and Interrupted.
Facts judge_candidates(std::span<Candidate> candidates, const JudgeOptions& options);

}  // namespace kvgate::harness
