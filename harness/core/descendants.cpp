#include "harness/core/descendants.hpp"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <filesystem>
#include <fstream>
#include <sstream>
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

std::set<pid_t> children() {
  std::set<pid_t> found;
  std::error_code ignored;
  // Most processes have none, and that is quick to learn.
  if (siginfo_t any{}; waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT) != 0) return found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const auto pid = parse_integer(entry.path().filename().native());
    std::string stat;
    if (!pid || !std::getline(std::ifstream(entry.path() / "stat"), stat, '\0')) continue;
    // After the program's name, which may hold anything, come the state and the parent.
    char state = 0;
    pid_t parent = 0;
    std::istringstream(stat.substr(stat.rfind(')') + 1)) >> state >> parent;
    if (parent == getpid()) found.insert(static_cast<pid_t>(*pid));
  }
  return found;
}

}  // namespace

Descendants::Descendants() : inherited_(children()) { prctl(PR_SET_CHILD_SUBREAPER, 1); }

void Descendants::kill() const {
  // Each round inherits the children of those that the last one killed.
  for (bool any = true; any;) {
    any = false;
    for (const pid_t child : children()) {
      if (inherited_.contains(child) || ::kill(child, SIGKILL) != 0) continue;
      waitpid(child, nullptr, 0);
      any = true;
    }
  }
}

}  // namespace kvgate::harness
