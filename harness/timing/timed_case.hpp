// One kernel on one case, ready to be timed. It lives in a worker.
#pragma once

#include <optional>
#include <vector>

#include "harness/checks/trial.hpp"
#include "harness/timing/timing.hpp"

namespace kvgate::harness {

class TimedCase {
 public:
  // Loads the case, plans, captures a graph if the kernel allows one, and warms up.
  TimedCase(Kernel& kernel, Timer& timer, const Case& c);

  // All but the samples and the floor.
  const Timing& timing() const { return timing_; }
  std::vector<double> sample(int count);
  // Runs what was timed on other inputs in the same memory. Throws Failure if the answer is wrong.
  Notes verify();
  Floor measure_floor();

 private:
  Kernel& kernel_;
  Timer& timer_;
  Case case_;
  Launch launch_;
  Task work_;
  Timing timing_;
};

}  // namespace kvgate::harness
