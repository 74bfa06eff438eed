// Adds up a run's timings to the time of a model's decode step.
#pragma once

#include "harness/core/json_fwd.hpp"
#include "harness/results/journal.hpp"
#include "harness/runner/run_targets.hpp"
#include "harness/runner/selection.hpp"

namespace kvgate::harness {

// The sum of what was timed. Unless it is `whole`, something was not.
struct TimeSum {
  double us = 0;
  double floor_us = 0;
  bool whole = true;
};

struct StepTime {
  struct Call {
    std::string op;
    std::string case_id;
    std::string kernel = {};
    TimeSum once = {};
    std::string why_untimed = {};
  };
  struct Layers {
    const DecodeStep::Layers* kind;
    std::vector<Call> calls = {};
    TimeSum sum = {};              // Over all the layers of the kind.
    std::string why_untimed = {};  // If that is not for want of a call's time.
  };

  const DecodeStep* step;
  std::string kernels;
  std::vector<Layers> kinds = {};
  TimeSum sum = {};
};

// For each of the selection's steps: its time on the kernels under test, of which the first that
// supports a call takes it; and its time with each kernel of --against put before those.
std::vector<StepTime> time_steps(const Selection& selection, const RunTargets& targets,
                                 const Journal& journal);

Json as_json(const std::vector<StepTime>& times);

}  // namespace kvgate::harness
