// A worker's process, from the outside.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/workers/channel.hpp"

namespace kvgate::harness {

// It has a process group of its own, which ends with it. What it prints goes to standard error.
class Process {
 public:
  // `environment` is added to this process's. Throws CannotRun.
  Process(const std::vector<std::string>& command,
          const std::map<std::string, std::string>& environment, bool foreground = false);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  Channel& channel() { return channel_; }
  // Whether it has ended, after waiting at most this long.
  bool ended(double seconds) const;
  // Kills what is left of it, and gives its status as waitpid does.
  int finish();

 private:
  bool foreground_;  // It shares the terminal, and so the process group.
  int socket_ = -1;
  Channel channel_{-1};
  pid_t pid_ = 0;
  std::optional<int> status_;
};

}  // namespace kvgate::harness
