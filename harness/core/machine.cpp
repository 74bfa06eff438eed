#include "harness/core/machine.hpp"

#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <fstream>
#include <limits>

#include "harness/core/control_groups.hpp"

namespace kvgate::harness {
namespace {

// What follows the colon on the first line that starts with `key`.
std::string proc_field(const char* file, const std::string& key) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(key)) return line.substr(std::min(line.find(':') + 2, line.size()));
  }
  return "";
}

}  // namespace

int usable_cores() {
  cpu_set_t allowed{};
  const Index cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  return static_cast<int>(std::min(cores, group_limits().cores.value_or(cores)));
}

Index available_memory() {
  const auto kibibytes = proc_field("/proc/meminfo", "MemAvailable");
  const Index bytes =
      kibibytes.empty() ? std::numeric_limits<Index>::max() : std::stoll(kibibytes) << 10;
  return std::min(bytes, group_limits().memory_bytes.value_or(bytes));
}

std::string processor_name() {
  const auto name = proc_field("/proc/cpuinfo", "model name");
  return name.empty() ? "unknown processor" : name;
}

Facts host_facts() {
  utsname system{};
  uname(&system);
  return {{"name", system.nodename},
          {"system", std::string(system.sysname) + " " + system.release + " " + system.machine},
          {"processor", processor_name()},
          {"cores", Index{usable_cores()}}};
}

}  // namespace kvgate::harness
