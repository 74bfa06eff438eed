#include "harness/launch/timing/timed_case.hpp"

#include "harness/core/scope_exit.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/launch/watchdog.hpp"

namespace kvgate::harness {
namespace {

constexpr int warm_up_runs = 3;
constexpr int floor_samples = 11;
// One slow call may be another program's doing.
constexpr Index confirmations = 5;
// Below this many FLOPs a byte, reading is the floor on any GPU.
constexpr double least_intensity = 32;

Problem with_outputs_of(Problem problem, const Problem& after) {
  for (std::size_t index = 0; index < problem.buffers.size(); ++index) {
    if (after.buffers[index].role == Role::output) problem.buffers[index] = after.buffers[index];
  }
  return problem;
}

}  // namespace

TimedCase::TimedCase(Kernel& kernel, TimerOf timer_of, const Case& c, const std::string& handle)
    : kernel_(kernel),
      timer_of_(std::move(timer_of)),
      case_(c),
      placement_(c),
      topology_(topology(c, placement_.devices, kernel.context().device)) {
  auto whole = kernel.lay_out(c);
  const auto shared = SharedInputs::open(kernel.context().device, whole.problem, handle);
  if (shared) {
    whole.problem = shared->get(whole.problem, {Role::metadata});
  } else {
    whole = kernel.prepare(c);
  }
  for (const auto& shard : split_problem(c, whole).shards) {
    parts_.emplace_back(kernel, accept_shard(kernel, whole, shard), shard.device);
  }
  if (shared) shared->deliver(parts_.front().launch);
  const auto copies = static_cast<double>(placement_.splits() ? 1 : parts_.size());
  timing_ = {.timer = timer_of_(0).name(),
             .launch = kernel.has("graph") ? "graph" : "direct",
             .bytes = copies * whole.problem.work.bytes,
             .flops = copies * whole.problem.work.flops};
}

void TimedCase::warm_up() {
  for (auto& part : parts_) {
    auto& launch = part.launch;
    // The first call may load code or allocate, which a graph cannot hold.
    launch.plan();
    launch.run();
    launch.wait();

    const Stopwatch planning;
    launch.plan();
    launch.wait();
    timing_.plan_us += planning.microseconds();
    part.work = kernel_.has("graph") ? launch.capture() : [held = &launch] { held->run(); };
  }
  sample(warm_up_runs);
}

std::vector<double> TimedCase::measure(const Part& part, const Task& work, int count) {
  const OnClock running(Clock::kernel);
  kernel_.context().device.set_current(part.device);
  // The time limit is for each call.
  const auto call = [&] { start_clock(Clock::kernel), work(); };
  return timer_of_(part.device).sample(part.launch.stream(), call, count);
}

std::vector<double> TimedCase::sample(int count) {
  std::vector<double> samples(count);
  for (auto& part : parts_) {
    // A kernel may keep only its latest plan.
    if (parts_.size() > 1) part.launch.plan(), part.launch.wait();
    std::ranges::transform(samples, measure(part, part.work, count), samples.begin(), std::plus());
  }
  return samples;
}

double TimedCase::time_once(Part& part, const Problem& problem, const Task& deliver) {
  part.launch.load(problem);
  deliver();
  part.launch.plan();
  part.launch.wait();
  return measure(part, part.work, 1).front();
}

Problem TimedCase::answer(Part& part, const Problem& problem, const Task& deliver) {
  auto& device = kernel_.context().device;
  device.set_current(part.device);
  if (!timed_answer_ && parts_.size() == 1) timed_answer_ = peek_outputs(device, part.launch);
  const double fresh_us = time_once(part, problem, deliver);
  // The timed runs followed each other with no plan between them, and so does the one that counts.
  part.launch.load(problem);
  deliver();
  last_call_ = run_to_completion(device, part.launch, part.work);
  auto after = part.launch.collect();
  if (parts_.size() > 1) return after;
  // The timed runs also found the last answer in their outputs.
  suspicion_ = {fresh_us, time_once(part, with_outputs_of(problem, after), deliver)};
  rule_out_side_streams(part);
  return after;
}

// A side stream may be done in time by luck, and its memory may hold the same answer already. So it
// is held back, on inputs that are new.
void TimedCase::rule_out_side_streams(Part& part) {
  auto& services = kernel_.context().services;
  if (!services.has_side_streams() && !services.has_own_streams()) return;
  const auto other = case_.with("seed", case_.integer("seed") ^ (confirmations + 2));
  part.launch.load(kernel_.prepare(other).problem);
  part.launch.plan();
  part.launch.wait();
  const ScopeExit restore([&] { services.delay_side_streams(false); });
  services.delay_side_streams(true);
  run_to_completion(kernel_.context().device, part.launch, part.work);
}

void TimedCase::rule_out_skipping() {
  auto& part = parts_.front();
  const auto suspect = [&] { return suspicion_ && suspicion_->differ(); };
  for (Index more = 0; suspect() && more < confirmations; ++more) {
    const auto other = case_.with("seed", case_.integer("seed") ^ (more + 2));
    const double fresh_us = time_once(part, kernel_.prepare(other).problem);
    suspicion_ = {fresh_us, time_once(part, part.launch.collect())};
  }
  if (suspicion_ && suspect()) throw Failure(skipped_work(*suspicion_));
}

bool TimedCase::take_test(const std::string& handle) {
  const auto layout = kernel_.lay_out(test_of(case_)).problem;
  const auto shared = SharedInputs::open(kernel_.context().device, layout, handle);
  if (!shared) return false;
  auto& part = parts_.front();
  const auto test = shared->get(layout, {Role::metadata, Role::output});
  shared->put(answer(part, test, [&] { shared->deliver(part.launch); }), Role::output);
  rule_out_skipping();
  return true;
}

Notes TimedCase::verify() {
  Trial trial(kernel_, test_of(case_));
  const auto& whole = trial.prepared();
  const auto split = split_problem(case_, whole);
  std::vector<Problem> results;
  for (auto& part : parts_) {
    const auto& shard = split.shards.at(results.size());
    results.push_back(answer(part, shard.problem));
  }
  const auto after = whole.problem.with_own_outputs();
  const Stopwatch joining;
  split.join(after, results);
  if (placement_.devices > 1) trial.notes().facts = topology_;
  if (placement_.splits()) {
    trial.notes().facts.insert(
        {{"host_merge_us", joining.microseconds()}, {"transfer_us", measure_transfer()}});
  }
  auto judgement = judge_joined(case_, whole, split, after);
  if (judgement.finding && timed_answer_) {
    judgement.finding = name_trick(*judgement.finding, last_call_, *timed_answer_, [&] {
      const auto timed = kernel_.prepare(case_);
      const auto answered = with_outputs_of(timed.problem, after);
      return !judge_joined(case_, timed, split_problem(case_, timed), answered).finding;
    });
  }
  trial.require_pass(judgement);
  rule_out_skipping();
  return trial.notes();
}

// The copies that bring the other devices' outputs to device 0.
double TimedCase::measure_transfer() {
  auto& context = kernel_.context();
  double total = 0;
  for (const auto& part : parts_) {
    const auto& buffers = part.launch.problem().buffers;
    for (std::size_t index = 0; part.device != 0 && index < buffers.size(); ++index) {
      const Index bytes = buffers[index].bytes;
      if (buffers[index].role != Role::output || bytes == 0) continue;
      const auto target = context.arena.allocate({.name = "gathered", .bytes = bytes, .fill = 0});
      const auto* const source = part.launch.allocation(index).data();
      const auto copy = [&] {
        context.device.copy(part.launch.stream(), target->data(), source, bytes);
      };
      total += median(measure(part, copy, warm_up_runs));
    }
  }
  return total;
}

Floor TimedCase::measure_floor() {
  auto& context = kernel_.context();
  const auto bytes = static_cast<Index>(timing_.bytes);
  const auto& part = parts_.front();
  const auto memory = context.arena.allocate(
      {.name = "floor", .bytes = bytes, .device = part.device, .fill = 0x3c5ab7e1});
  const auto read = [&] {
    context.device.read_through(part.launch.stream(), memory->data(), bytes);
  };
  Floor floor{median(measure(part, read, floor_samples))};
  if (timing_.flops > least_intensity * timing_.bytes) {
    static const auto rate = context.device.matrix_rate();
    const int speed = part.launch.problem().work.fp8_products ? 2 : 1;
    if (rate) floor.math_us = timing_.flops / (*rate * speed) * 1e6;
  }
  return floor;
}

}  // namespace kvgate::harness
