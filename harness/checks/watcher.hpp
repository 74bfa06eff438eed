// Runs cases and sees what they launch.
#pragma once

#include <set>

#include "harness/checks/variant.hpp"

namespace kvgate::harness {

class Watcher {
 public:
  explicit Watcher(Trial& trial) : trial_(trial) {}

  // One run, which is judged. Gives a text that is the same for cases that take the same path.
  // Throws NotSupported; and Failure, also for a launch too large for a GPU that the kernel claims.
  std::string path_of(const Case& c);

  // Puts what it has seen in the trial's notes.
  void report() const;

 private:
  Trial& trial_;
  std::set<std::string> names_;
  Index most_shared_bytes_ = 0;
};

}  // namespace kvgate::harness
