// One kernel on one case, ready to be timed. It lives in a worker.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "harness/checks/trial.hpp"
#include "harness/placements/split.hpp"
#include "harness/timing/timing.hpp"

namespace kvgate::harness {

// Under a placement, each device's part is timed alone and the times are added up.
class TimedCase {
 public:
  using TimerOf = std::function<Timer&(int device)>;

  // Loads the case, plans, captures graphs if the kernel allows them, and warms up.
  TimedCase(Kernel& kernel, TimerOf timer_of, const Case& c);

  // All but the samples and the floor.
  const Timing& timing() const { return timing_; }
  std::vector<double> sample(int count);
  // Runs what was timed on other inputs in the same memory. Throws Failure if the answer is wrong.
  Notes verify();
  Floor measure_floor();

 private:
  struct Part {
    Part(Kernel& kernel, const Prepared& prepared, int device)
        : device(device), launch(kernel, prepared, {.device = device, .isolated = false}) {}

    int device;
    Launch launch;
    Task work;
  };

  double measure(const Part& part, const Task& work);
  double measure_transfer();

  Kernel& kernel_;
  TimerOf timer_of_;
  Case case_;
  Placement placement_;
  Facts topology_;
  std::deque<Part> parts_;
  Timing timing_;
};

}  // namespace kvgate::harness
