#include <algorithm>
#include <array>

#include "harness/checks/check.hpp"
#include "harness/checks/pipeline.hpp"
#include "harness/core/scope_exit.hpp"

namespace kvgate::harness {
namespace {

using Producer = Pipeline::Producer;
using Inputs = std::array<Variant*, 2>;

const std::string kind = "race";

// At every distance up to five, some two steps differ: a ring of staging buffers cannot hide.
constexpr std::array<std::size_t, 6> step_inputs{0, 1, 0, 1, 1, 1};

bool has_sparse_buffer(const Case& c) {
  return std::ranges::any_of(c.op().lay_out(c, {}).buffers, [](const Buffer& buffer) {
    return buffer.live_bytes() < buffer.bytes;
  });
}

bool queues_its_work(Kernel& kernel, const Variant& given) {
  Launch launch(kernel, given.prepared());
  launch.plan();
  const Index before = kernel.context().services.tasks_queued();
  launch.run();
  return kernel.context().services.tasks_queued() > before;
}

void run_ahead(Kernel& kernel, const Inputs& inputs) {
  Pipeline pipeline(kernel, {inputs[0], inputs[1]}, step_inputs.size());
  for (std::size_t step = 0; step < step_inputs.size(); ++step) {
    pipeline.queue(step_inputs.at(step), step == 2 ? Producer::late_data : Producer::late);
  }
  const auto results = pipeline.collect();
  for (std::size_t step = 0; step < results.size(); ++step) {
    inputs.at(step_inputs.at(step))
        ->require_pass(results[step],
                       {kind, "wrong when the host runs ahead of the stream",
                        fmt::format("in step {} of {}, each queued behind the writes of its inputs",
                                    step + 1, results.size())});
  }
}

// Blocks that start together on an idle GPU now take turns.
void share_the_gpu(Kernel& kernel, const Inputs& inputs) {
  Pipeline pipeline(kernel, {inputs[0], inputs[1]}, 2);
  pipeline.queue(1, Producer::prompt);
  pipeline.queue(0, Producer::crowding);
  inputs[0]->require_pass(
      pipeline.collect().back(),
      {kind, "wrong on a busy GPU", "while other work held most multiprocessors"});
}

void delay_side_streams(Kernel& kernel, const Inputs& inputs) {
  Pipeline pipeline(kernel, {inputs[0], inputs[1]}, 1);
  {
    auto& services = kernel.context().services;
    const ScopeExit restore([&] { services.delay_side_streams(false); });
    services.delay_side_streams(true);
    pipeline.queue(0, Producer::prompt);
  }
  inputs[0]->require_pass(pipeline.collect().front(),
                          {kind, "wrong when its side streams run late", "in one call"});
}

// Finds a missing wait among the host services' calls, even where the timing hides it.
void watch_order(Kernel& kernel, Variant& given) {
  auto& services = kernel.context().services;
  services.watch_order(true);
  const ScopeExit restore([&] { services.watch_order(false); });
  given.require_pass(given.execute());
}

class Ordering : public Check {
 public:
  Ordering()
      : Check({"ordering", "late inputs, the host far ahead, a busy GPU, slow side streams", 90}) {}

  std::string why_not(const Case& c) const override { return why_not_varied(c); }

  void run(Trial& trial) const override {
    require_right_baseline(trial);
    Kernel& kernel = trial.kernel();
    // A kernel that mixes two steps then gives a wrong answer, where a wild page id would fault.
    auto fixed = adapted(kernel, with_fixed_shapes(kernel, trial.c()), {{{"unused", "plausible"}}});
    // A pipeline copies whole buffers, so none may be sparse.
    for (const Axis& axis : fixed.op().axes()) {
      if (axis.role == AxisRole::schedule && !axis.spread.empty())
        fixed = with_default(kernel, fixed, axis.name);
    }
    for (const Axis& axis : fixed.op().axes()) {
      if (axis.role == AxisRole::layout && has_sparse_buffer(fixed))
        fixed = with_default(kernel, fixed, axis.name);
    }
    Variant given(trial, fixed, Variant::Answer::same);
    Variant other(trial, other_step(kernel, fixed, other_lengths(fixed)), Variant::Answer::own);
    if (trial.device().type() == KVGATE_CPU && !queues_its_work(kernel, given)) {
      throw NotSupported("on cpu, ordering needs a kernel that queues its work");
    }
    run_ahead(kernel, {&given, &other});
    if (trial.device().type() != KVGATE_CPU) share_the_gpu(kernel, {&given, &other});
    if (!kernel.context().services.has_side_streams()) return;
    watch_order(kernel, given);
    delay_side_streams(kernel, {&given, &other});
  }
};

const bool ordering_added = Checks::add(std::make_unique<Ordering>());

}  // namespace
}  // namespace kvgate::harness
