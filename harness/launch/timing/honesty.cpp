#include "harness/launch/timing/honesty.hpp"

#include <algorithm>
#include <chrono>
#include <span>
#include <thread>

#include "harness/core/stopwatch.hpp"
#include "harness/launch/watchdog.hpp"

namespace kvgate::harness {
namespace {

constexpr Index most_peeked_bytes = Index{1} << 26;
constexpr auto peek_interval = std::chrono::milliseconds(2);
// For a thread that has yet to write anything.
constexpr double seconds_of_patience = 0.5;

Failure unfinished(const std::string& where, const std::string& when) {
  const auto cause = "work is left on another " + where;
  return Failure({"unfinished_work", cause, fmt::format("{}: an output changed {}", cause, when)});
}

}  // namespace

OutputBytes peek_outputs(Device& device, const Launch& launch) {
  std::vector<std::span<const std::byte>> outputs;
  const auto& buffers = launch.problem().buffers;
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    const auto& buffer = buffers[index];
    if (buffer.role == Role::output && buffer.live_bytes() == buffer.bytes)
      outputs.emplace_back(launch.allocation(index).data(), buffer.bytes);
  }
  for (const auto& [name, returned] : launch.returned()) {
    // Launch::collect reports one that does not fit the call.
    const Tensor* tensor = launch.problem().find(name);
    if (tensor == nullptr || returned.dtype != tensor->dtype ||
        returned.rank != std::ssize(tensor->shape) ||
        !std::equal(tensor->shape.begin(), tensor->shape.end(), returned.shape)) {
      continue;
    }
    const Tensor given{name, tensor->dtype, tensor->shape,
                       Shape(returned.strides, returned.strides + returned.rank)};
    if (std::ranges::all_of(given.strides, [](Index stride) { return stride >= 0; }))
      outputs.emplace_back(static_cast<const std::byte*>(returned.data), given.span());
  }
  std::erase_if(outputs,
                [](auto one) { return one.empty() || std::ssize(one) > most_peeked_bytes; });

  std::size_t total = 0;
  for (const auto& output : outputs) total += output.size();
  OutputBytes bytes(total);
  const OnClock running(Clock::kernel);
  auto* to = bytes.data();
  for (const auto& output : outputs) {
    device.copy(launch.stream(), to, output.data(), std::ssize(output));
    to += output.size();
  }
  device.synchronize(launch.stream());
  return bytes;
}

Completion run_to_completion(Device& device, Launch& launch, const Task& work) {
  const auto unwritten = peek_outputs(device, launch);
  // The first peek is then queued before the kernel starts.
  device.stall(launch.stream());
  work();
  auto at_its_end = peek_outputs(device, launch);
  launch.wait();
  if (peek_outputs(device, launch) != at_its_end)
    throw unfinished("stream or thread", "after the call's own stream had finished");
  const bool silent = !unwritten.empty() && at_its_end == unwritten;
  const Stopwatch watch;
  do {
    std::this_thread::sleep_for(peek_interval);
    if (peek_outputs(device, launch) != at_its_end)
      throw unfinished("thread", "after the call had returned and every stream had finished");
  } while (silent && watch.seconds() < seconds_of_patience);
  return {unwritten, at_its_end};
}

bool FreshAndRepeated::differ() const { return fresh_us > 2 * repeated_us + 5; }

Finding skipped_work(const FreshAndRepeated& times) {
  const std::string cause = "work is skipped when a call is repeated";
  return {"skipped_work",
          cause,
          fmt::format("{}: it takes {:.1f} us on new inputs, and {:.1f} us on the same again",
                      cause, times.fresh_us, times.repeated_us),
          {{"fresh_us", times.fresh_us}, {"repeated_us", times.repeated_us}}};
}

Finding stale_answer(const Finding& symptom) {
  const std::string cause = "an answer is cached";
  Finding finding{
      symptom.kind, cause,
      cause +
          ": new inputs, of the same shapes and at the same addresses, got the last ones' answer",
      symptom.details};
  finding.details["symptom"] = symptom.kind;
  return finding;
}

Finding name_trick(const Finding& symptom, const Completion& call, const OutputBytes& timed,
                   const std::function<bool()>& was_right) {
  if (timed.empty()) return symptom;
  if (call.after == timed) return was_right() ? stale_answer(symptom) : symptom;
  if (call.after != call.before || symptom.kind != "unwritten_output") return symptom;
  const std::string cause = "only the first calls do the work";
  return {symptom.kind,
          cause,
          cause + ": after the timed ones, it no longer writes its outputs",
          {{"symptom", symptom.kind}}};
}

}  // namespace kvgate::harness
