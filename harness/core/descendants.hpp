// What a kernel starts may leave its process group, so it is found by its ancestry.
#pragma once

#include <sys/types.h>
#include <set>

namespace kvgate::harness {

class Descendants {
 public:
  // From now on, a process that this one starts stays its descendant though its parent ends.
  // Children that it has already, such as a shell's `tee`, are not its own.
  Descendants();

  // Kills them all.
  void kill() const;

 private:
  std::set<pid_t> inherited_;
};

}  // namespace kvgate::harness
