// Prints the times of a model's decode steps.
#pragma once

#include "harness/runner/step_times.hpp"

namespace kvgate::harness {

void print_steps(const std::vector<StepTime>& times);

}  // namespace kvgate::harness
