// The calls that take one batch through all the layers of a model.
#pragma once

#include "harness/cases/case.hpp"
#include "harness/suites/inputs/workload.hpp"

namespace kvgate::harness {

struct DecodeStep {
  struct Layers {
    std::string name;         // In a few words; no other kind of the model has it.
    std::string shape;        // As `kvgate list layers` gives it.
    Index count;              // 0 if the config does not say.
    std::vector<Case> calls;  // Of one layer.
    std::string why_none;     // If there are no calls.
  };

  std::string name;
  Pairs axes;  // Those that some call took.
  std::vector<Layers> kinds;
};

// One long request and two batches, or those of the workload's trace; each on a 16-bit cache and on
// an FP8 one.
std::vector<DecodeStep> usual_steps(const Workload& model);

// Reads "batch=32,len=4096,kv=fp8". Throws BadInput.
DecodeStep parse_step(const Workload& model, const std::string& axes);

}  // namespace kvgate::harness
