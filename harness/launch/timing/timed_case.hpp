// One kernel on one case, ready to be timed. It lives in a worker.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "harness/launch/placed.hpp"
#include "harness/launch/timing/honesty.hpp"
#include "harness/launch/timing/shared_inputs.hpp"
#include "harness/launch/timing/timing.hpp"
#include "harness/launch/trial.hpp"

namespace kvgate::harness {

// Under a placement, each device's part is timed alone and the times are added up.
class TimedCase {
 public:
  using TimerOf = std::function<Timer&(int device)>;

  // The case on which `c` is verified.
  static Case test_of(const Case& c) { return c.with("seed", c.integer("seed") ^ 1); }

  // Loads the case, from the shared copy with this handle if that can be opened. It runs no kernel
  // and times nothing, so other workers may do the same meanwhile.
  TimedCase(Kernel& kernel, TimerOf timer_of, const Case& c, const std::string& handle = "");

  // Plans, captures graphs if the kernel allows them, and runs them. It comes before what follows.
  void warm_up();

  // All but the samples and the floor.
  const Timing& timing() const { return timing_; }
  std::vector<double> sample(int count);
  // Runs what was timed on other inputs in the same memory. Throws Failure if the answer is wrong,
  // or if the timed calls did less than it takes.
  Notes verify();
  // The same on a shared copy, which gets the answer for its input server to judge. False if it
  // cannot be opened.
  bool take_test(const std::string& handle);
  Floor measure_floor();

 private:
  struct Part {
    Part(Kernel& kernel, const Prepared& prepared, int device)
        : device(device), launch(kernel, prepared, {.device = device, .isolated = false}) {}

    int device;
    Launch launch;
    Task work;
  };

  // `deliver` copies the buffers that the problem does not have on the host.
  Problem answer(Part& part, const Problem& problem, const Task& deliver = [] {});
  double time_once(Part& part, const Problem& problem, const Task& deliver = [] {});
  void rule_out_side_streams(Part& part);
  // Throws Failure if more inputs that the kernel has never had bear the suspicion out.
  void rule_out_skipping();
  std::vector<double> measure(const Part& part, const Task& work, int count);
  double measure_transfer();

  Kernel& kernel_;
  TimerOf timer_of_;
  Case case_;
  Placement placement_;
  Facts topology_;
  std::deque<Part> parts_;
  Timing timing_;
  std::optional<OutputBytes> timed_answer_;  // Of a case on one device.
  Completion last_call_;
  std::optional<FreshAndRepeated> suspicion_;
};

}  // namespace kvgate::harness
