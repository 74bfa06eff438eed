// Says whose time is passing in this process, so that a hang can be told from slow work.
#pragma once

namespace kvgate::harness {

enum class Clock { harness, kernel, compile };

struct TimeLimits {
  double kernel_seconds = 20;
  double compile_seconds = 1800;
};

// Starts that clock from zero, and returns the one that was running.
Clock start_clock(Clock clock);
// For when the whole process was stopped, which is nobody's time.
void restart_clock();

// The clock that has passed its limit; the harness's has none, so it stands for "none".
Clock overdue_clock(const TimeLimits& limits);

class OnClock {
 public:
  explicit OnClock(Clock clock) : before_(start_clock(clock)) {}
  OnClock(const OnClock&) = delete;
  OnClock& operator=(const OnClock&) = delete;
  ~OnClock() { start_clock(before_); }

 private:
  Clock before_;
};

}  // namespace kvgate::harness
