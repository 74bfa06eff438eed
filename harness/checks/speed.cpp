// Cliffs, which are differences of several times. `kvgate compare` finds the small ones.
#include "harness/checks/check.hpp"
#include "harness/checks/variant.hpp"
#include "harness/core/scope_exit.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/launch/timing/timed_case.hpp"
#include "harness/launch/watchdog.hpp"

namespace kvgate::harness {
namespace {

constexpr int samples = 5;
constexpr double cliff = 3;
// A difference below this may be one more launch.
constexpr double least_gap_us = 20;
// A plain kernel takes up to this many times what its work needs on plain cores, which do about so
// many FLOPs in the time of reading a byte.
constexpr double work_cliff = 25;
constexpr double flops_a_byte = 16;
// With less to do, a kernel cannot fill the device, and its floor says little.
constexpr double least_floor_us = 10;
constexpr double compile_us = 20'000;
constexpr int growth_steps = 5;

class SpeedTrial {
 public:
  explicit SpeedTrial(Trial& trial)
      : kernel_(trial.kernel()),
        timer_(kernel_.context().timer(0)),
        case_(trial.c()),
        facts_(trial.notes().facts) {
    TimedCase timed(kernel_, timer_of(), case_);
    timed.warm_up();
    facts_["us"] = us_ = median(timed.sample(samples));
    floor_ = timed.measure_floor();
    facts_["floor_us"] = floor_.us();
    facts_["work_us"] = work_us_ =
        floor_.read_us * (1 + timed.timing().flops / (flops_a_byte * timed.timing().bytes));
    // A processor's arithmetic is slower still, beside its memory.
    const bool is_cpu = kernel_.context().device.type() == KVGATE_CPU;
    if (is_cpu && timed.timing().flops > timed.timing().bytes * 8) work_us_ = 0;
  }

  void against_forced_splits() const {
    const Axis* axis = parts_axis(case_);
    if (axis == nullptr || !case_.is_default(axis->name)) return;
    for (const Index parts : {1, 8, 64}) {
      const auto forced = adapted(kernel_, case_, {forced_parts(case_, parts)});
      if (forced == case_) continue;
      require_no_cliff(us_, time_of(forced), "slow_split", "the automatic split count is slow",
                       "with " + differences(forced, case_));
    }
  }

  void against_dummy_capture() const {
    const auto fixed = with_fixed_shapes(kernel_, case_);
    if (!kernel_.has("graph") || !has_capacity(fixed)) return;
    const auto real = kernel_.prepare(fixed);
    const auto replayed = [&](const Prepared& at_capture) {
      Launch launch(kernel_, at_capture);
      launch.execute();
      launch.plan();
      const auto graph = launch.capture();
      launch.load(real.problem);
      launch.plan();
      std::vector<double> times(samples);
      for (auto& time : times) {
        const OnClock running(Clock::kernel);
        time = timer_.measure(launch.stream(), graph);
      }
      return median(times);
    };
    const double after_dummy = replayed(kernel_.prepare(other_step(kernel_, fixed, {1})));
    require_no_cliff(after_dummy, replayed(real), "slow_replay",
                     "a graph that was captured on dummy lengths is slow",
                     "when captured on the real ones");
  }

  // A case with more to do must not be much quicker, nor one with a little more much slower.
  void against_neighbours() const {
    const Index longest = longest_of(case_);
    const auto batch = std::to_string(request_count(case_) + 1);
    for (const auto& next : {adapted(kernel_, case_, {{{case_.axis(AxisRole::requests), batch}}}),
                             uniform(longest + 1)}) {
      const double more = bytes_of(next) / bytes_of(case_);
      if (next == case_ || !(more <= 2)) continue;
      const double us = time_of(next);
      const auto other = differences(next, case_);
      require_no_cliff(us_, us, "slow_shape", "a larger case is quicker", "with " + other);
      require_no_cliff(us / more, us_, "slow_shape", "a slightly larger case is slow",
                       "for as many bytes without " + other);
    }
  }

  // The first call of a shape may compile, but not that of every length.
  void as_lengths_grow() const {
    if (case_.axis(AxisRole::length).empty()) return;
    const auto& tile = case_.axis(AxisRole::tile);
    const Index step =
        tile.empty() ? 64 : std::min<Index>(parse_integer(case_.text(tile)).value_or(64), 256);
    std::vector<double> extras;
    for (Index i = 1; i <= growth_steps; ++i) {
      const auto grown = with_requests(kernel_, case_, {longest_of(case_) + i * step});
      if (grown == case_) return;
      Launch launch(kernel_, kernel_.prepare(grown));
      const double first = host_time(launch);
      extras.push_back(first - host_time(launch));
    }
    const double extra = median(extras);
    if (extra < compile_us + us_) return;
    throw Failure({"recompiles", "each new length costs the host time",
                   fmt::format("slow as lengths grow: the first call of each new length takes the "
                               "host {:.0f} ms more than the second",
                               extra / 1000),
                   Facts{{"extra_us", extra}}});
  }

  void against_work() const {
    if (floor_.us() < least_floor_us || work_us_ == 0 || us_ <= work_cliff * work_us_) return;
    throw Failure({"slow", "far from the floor",
                   fmt::format("slow: {:.1f} us, {:.0f} times the {:.1f} us that its bytes and "
                               "FLOPs need without tensor cores",
                               us_, us_ / work_us_, work_us_),
                   Facts{{"us", us_}, {"floor_us", floor_.us()}, {"work_us", work_us_}}});
  }

 private:
  TimedCase::TimerOf timer_of() const {
    return [this](int) -> Timer& { return timer_; };
  }

  Case uniform(Index length) const {
    return adapted(kernel_, case_, {{{case_.axis(AxisRole::length), std::to_string(length)}}});
  }

  static double bytes_of(const Case& c) { return c.op().lay_out(c, {}).work.bytes; }

  double time_of(const Case& c) const {
    TimedCase timed(kernel_, timer_of(), c);
    timed.warm_up();
    return median(timed.sample(samples));
  }

  static double host_time(Launch& launch) {
    const Stopwatch watch;
    launch.plan();
    launch.run();
    const double us = watch.microseconds();
    launch.wait();
    return us;
  }

  static void require_no_cliff(double us, double other_us, const std::string& kind,
                               const std::string& cause, const std::string& other) {
    if (us <= cliff * other_us || us <= other_us + least_gap_us) return;
    throw Failure({kind, cause,
                   fmt::format("{}: {:.1f} us, against {:.1f} us {}", cause, us, other_us, other),
                   Facts{{"us", us}, {"other_us", other_us}}});
  }

  Kernel& kernel_;
  Timer& timer_;
  Case case_;
  Facts& facts_;
  double us_ = 0;
  Floor floor_;
  double work_us_ = 0;
};

class Speed : public Check {
 public:
  Speed()
      : Check({.name = "speed",
               .help = "cliffs: against forced splits, graphs, neighbours, growth and the floor",
               .rank = 210,
               .stock = false,
               .timed = true}) {}

  std::string why_not(const Case& c) const override { return why_not_varied(c); }

  void run(Trial& trial) const override {
    auto& arena = trial.kernel().context().arena;
    const ScopeExit restore([&arena, before = arena.guarding()] { arena.set_guarding(before); });
    arena.set_guarding({GuardMode::none});
    const SpeedTrial speed(trial);
    speed.against_forced_splits();
    speed.against_dummy_capture();
    speed.against_neighbours();
    speed.as_lengths_grow();
    speed.against_work();
  }
};

const bool speed_added = Checks::add(std::make_unique<Speed>());

}  // namespace
}  // namespace kvgate::harness
