#include "harness/workers/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "harness/core/error.hpp"
#include "harness/core/scope_exit.hpp"
#include "harness/core/stopwatch.hpp"

namespace kvgate::harness {
namespace {

std::vector<char*> null_ended(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const auto& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(std::map<std::string, std::string> added) {
  added[worker_variable] = "1";
  std::vector<std::string> all;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!added.contains({*entry, std::strcspn(*entry, "=")})) all.emplace_back(*entry);
  }
  for (const auto& [name, value] : added) all.push_back(name + "=" + value);
  return all;
}

}  // namespace

Process::Process(const std::vector<std::string>& command,
                 const std::map<std::string, std::string>& environment, bool foreground)
    : foreground_(foreground) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw CannotRun("cannot start a worker: {}", std::strerror(errno));
  }
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const ScopeExit release([&] {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    close(ends[1]);
  });
  posix_spawn_file_actions_adddup2(&actions, ends[1], worker_socket);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  if (!foreground) {
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  }

  const auto variables = environment_with(environment);
  const int error = posix_spawnp(&pid_, command.front().c_str(), &actions, &attributes,
                                 null_ended(command).data(), null_ended(variables).data());
  if (error != 0) {
    close(ends[0]);
    throw CannotRun("cannot start {}: {}", command.front(), std::strerror(error));
  }
  socket_ = ends[0];
  channel_ = Channel(socket_);
}

Process::~Process() {
  finish();
  close(socket_);
}

bool Process::ended(double seconds) const {
  // It is not reaped here, so that its group's number stays its own until the group is killed.
  for (const Stopwatch watch; !status_; usleep(500)) {
    siginfo_t info{};
    if (waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0) break;
    if (watch.seconds() >= seconds) return false;
  }
  return true;
}

int Process::finish() {
  if (!status_) {
    kill(foreground_ ? pid_ : -pid_, SIGKILL);
    waitpid(pid_, &status_.emplace(0), 0);
  }
  return *status_;
}

}  // namespace kvgate::harness
