#include "harness/launch/watchdog.hpp"

#include <mutex>
#include <utility>

#include "harness/core/stopwatch.hpp"

namespace kvgate::harness {
namespace {

std::mutex mutex;
Clock running = Clock::harness;
Stopwatch watch;

}  // namespace

Clock start_clock(Clock clock) {
  const std::scoped_lock lock(mutex);
  watch = {};
  return std::exchange(running, clock);
}

void restart_clock() {
  const std::scoped_lock lock(mutex);
  watch = {};
}

Clock overdue_clock(const TimeLimits& limits) {
  const std::scoped_lock lock(mutex);
  const double limit = running == Clock::kernel ? limits.kernel_seconds : limits.compile_seconds;
  return watch.seconds() > limit ? running : Clock::harness;
}

}  // namespace kvgate::harness
