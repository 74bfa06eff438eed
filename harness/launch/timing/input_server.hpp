// Generates a case once for all the workers that time it, and judges their answers. It lives in a
// worker of its own, which runs no kernel.
#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "harness/launch/notes.hpp"
#include "harness/launch/timing/shared_inputs.hpp"
#include "harness/launch/timing/timing.hpp"

namespace kvgate::harness {

// What it cannot supply (a case of several devices, a sparse or very large one, or any on a device
// that shares no memory) gets an empty handle, and each worker generates that itself.
class InputServer {
 public:
  explicit InputServer(Device& device) : device_(device) {}

  // The shared copy lasts until `clear`.
  Supply supply(const Case& c, const Conventions& conventions);
  // The other inputs on which a timed case is verified. The shared copy lasts until the next call,
  // and a worker leaves its answer in the outputs.
  Supply set_test(const Case& c, const Conventions& conventions);
  // Throws Failure if that answer is wrong.
  Notes judge() const;
  void clear();

 private:
  struct Stock {
    Case c;
    Problem problem;
    SharedInputs shared;
  };

  std::optional<Stock> generate(const Case& c, Problem problem, const Declaration& declaration);
  bool has_room(const Problem& problem, Index bytes) const;
  void drop_test();

  Device& device_;
  // Holds the problem that was generated last. Fresh pages cost more than filling them does.
  Buffer scratch_ = {};
  std::shared_ptr<void> pinned_;
  std::deque<Stock> timed_;
  std::optional<Stock> test_;
  Declaration declaration_;  // That the expectation is for.
  std::unique_ptr<Expectation> expectation_;
};

}  // namespace kvgate::harness
