#include "harness/timing/timed_case.hpp"

#include "harness/core/stopwatch.hpp"
#include "harness/kernels/watchdog.hpp"

namespace kvgate::harness {
namespace {

constexpr int warm_up_runs = 3;
constexpr int floor_samples = 11;
// Below this many FLOPs a byte, reading is the floor on any GPU.
constexpr double least_intensity = 32;

}  // namespace

TimedCase::TimedCase(Kernel& kernel, Timer& timer, const Case& c)
    : kernel_(kernel), timer_(timer), case_(c), launch_(kernel, kernel.prepare(c)) {
  // The first call may load code or allocate, which a graph cannot hold.
  launch_.plan();
  launch_.run();
  launch_.wait();

  const Stopwatch planning;
  launch_.plan();
  launch_.wait();
  timing_ = {.timer = timer.name(),
             .launch = kernel.has("graph") ? "graph" : "direct",
             .plan_us = planning.microseconds(),
             .bytes = launch_.problem().work.bytes,
             .flops = launch_.problem().work.flops};
  work_ = kernel.has("graph") ? launch_.capture() : [this] { launch_.run(); };
  sample(warm_up_runs);
}

std::vector<double> TimedCase::sample(int count) {
  std::vector<double> samples(count);
  for (auto& sample : samples) {
    const OnClock running(Clock::kernel);
    sample = timer_.measure(launch_.stream(), work_);
  }
  return samples;
}

Notes TimedCase::verify() {
  Trial trial(kernel_, case_.with("seed", case_.integer("seed") ^ 1));
  launch_.load(trial.prepared().problem);
  launch_.plan();
  work_();
  trial.judge(trial.prepared().problem, launch_.collect());
  return trial.notes();
}

Floor TimedCase::measure_floor() {
  auto& rig = kernel_.rig();
  const auto bytes = static_cast<Index>(timing_.bytes);
  const auto memory = rig.arena.allocate({.name = "floor", .bytes = bytes, .fill = 0x3c5ab7e1});
  std::vector<double> samples(floor_samples);
  for (auto& sample : samples) {
    sample = timer_.measure(launch_.stream(), [&] {
      rig.device.read_through(launch_.stream(), memory->data(), bytes);
    });
  }
  Floor floor{median(samples)};
  if (timing_.flops > least_intensity * timing_.bytes) {
    static const auto rate = rig.device.matrix_rate();
    // Tensor cores multiply 8-bit numbers at twice the rate.
    const auto* q = launch_.problem().find("q");
    const int speed = q != nullptr && element_bytes(q->dtype) == 1 ? 2 : 1;
    if (rate) floor.math_us = timing_.flops / (*rate * speed) * 1e6;
  }
  return floor;
}

}  // namespace kvgate::harness
