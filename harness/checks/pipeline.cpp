#include "harness/checks/pipeline.hpp"

#include <algorithm>

#include "harness/core/stopwatch.hpp"
#include "harness/launch/outputs.hpp"
#include "harness/launch/watchdog.hpp"

namespace kvgate::harness {
namespace {

constexpr Index store_alignment = 256;
constexpr Index most_allowance_us = 50'000;

Index span_of(const kvgate_tensor& tensor) {
  return Tensor{"", static_cast<kvgate_dtype>(tensor.dtype),
                Shape(tensor.shape, tensor.shape + tensor.rank),
                Shape(tensor.strides, tensor.strides + tensor.rank)}
      .span();
}

}  // namespace

Pipeline::Pipeline(Kernel& kernel, const std::vector<const Variant*>& inputs, Index steps)
    : device_(kernel.context().device),
      inputs_(inputs),
      launch_(kernel, inputs.back()->prepared(), {.fed_by_stream = true}) {
  launch_.execute();
  Index bytes = 0;
  for (const auto& buffer : launch_.problem().buffers) {
    const Index copies = std::ssize(inputs) + (buffer.role == Role::output ? steps : 0);
    bytes += copies * round_up(buffer.bytes, store_alignment);
  }
  for (const auto& [name, tensor] : launch_.returned()) {
    bytes += steps * round_up(span_of(tensor), store_alignment);
  }
  store_ = kernel.context().arena.allocate({.name = "pipeline", .bytes = bytes});

  for (const auto* input : inputs) {
    auto& sources = sources_.emplace_back();
    for (const auto& buffer : input->problem().buffers) {
      sources.push_back({launch_.allocation(sources.size()).data(),
                         keep(buffer.host.get(), buffer.bytes), buffer.bytes});
    }
  }
  launch_.wait();
}

std::byte* Pipeline::take(Index bytes) {
  const Index offset = used_;
  used_ += round_up(bytes, store_alignment);
  if (used_ > store_->request().bytes) {
    throw NotSupported("the layout of the kernel's returned outputs changes from call to call");
  }
  return store_->data() + offset;
}

std::byte* Pipeline::keep(const void* from, Index bytes) {
  auto* const kept = take(bytes);
  device_.copy(launch_.stream(), kept, from, bytes);
  return kept;
}

void Pipeline::queue(std::size_t input, Producer producer) {
  const Problem& problem = inputs_[input]->problem();
  std::vector<Copy> before_plan;
  std::vector<Copy> before_run;
  for (std::size_t i = 0; i < problem.buffers.size(); ++i) {
    const bool waits = producer == Producer::late_data && problem.buffers[i].role != Role::metadata;
    (waits ? before_run : before_plan).push_back(sources_[input][i]);
  }
  if (producer == Producer::prompt || producer == Producer::crowding) {
    for (const auto& [to, from, bytes] : before_plan)
      device_.copy(launch_.stream(), to, from, bytes);
  } else {
    device_.copy_late(launch_.stream(), before_plan);
  }
  launch_.assume(problem);
  launch_.plan();
  device_.copy_late(launch_.stream(), before_run);
  if (producer == Producer::crowding) device_.crowd(launch_.stream(), allowance_us_);
  const Stopwatch host_time;
  launch_.run();
  allowance_us_ = std::min(static_cast<Index>(2e6 * host_time.seconds()), most_allowance_us);

  Step step{input, {}, launch_.returned()};
  for (std::size_t i = 0; i < problem.buffers.size(); ++i) {
    if (problem.buffers[i].role != Role::output) continue;
    step.outputs[i] = keep(launch_.allocation(i).data(), problem.buffers[i].bytes);
  }
  for (auto& [name, tensor] : step.returned) tensor.data = keep(tensor.data, span_of(tensor));
  steps_.push_back(std::move(step));
}

std::vector<Problem> Pipeline::collect() {
  {
    // The caller's stream alone: on cpu, work that it does not wait for is then left undone.
    const OnClock running(Clock::kernel);
    device_.synchronize(launch_.stream());
  }
  launch_.collect();
  std::vector<Problem> results;
  for (const auto& step : steps_) {
    auto after = inputs_[step.input]->problem().with_own_outputs();
    for (const auto& [index, kept] : step.outputs) {
      const auto& buffer = after.buffers[index];
      device_.copy(launch_.stream(), buffer.host.get(), kept, buffer.bytes);
    }
    device_.synchronize(launch_.stream());
    for (const auto& [name, tensor] : step.returned) {
      fetch_returned(device_, launch_.stream(), name, tensor, after);
    }
    results.push_back(std::move(after));
  }
  return results;
}

}  // namespace kvgate::harness
