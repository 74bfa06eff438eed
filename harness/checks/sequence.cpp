// A state through many steps, as a served request takes it.

#include "harness/checks/check.hpp"
#include "harness/checks/variant.hpp"

namespace kvgate::harness {
namespace {

constexpr Index sequence_steps = 12;
constexpr Index small_state_bytes = Index{1} << 20;

// The rows that the indices name move from step to step, so a row is used again by another request.
void carry_states(const Description& description, const Problem& from, Problem& to) {
  for (const Tensor& tensor : to.tensors) {
    if (description.tensor(tensor.name)->role != TensorRole::state) continue;
    to.buffers[tensor.buffer] = from.buffers[tensor.buffer];
  }
}

// Other data, and each of its patterns in turn, padded indices among them.
Case step_of(Kernel& kernel, const Case& c, Index step) {
  std::vector<Pairs> changes;
  for (const Axis& axis : c.op().axes()) {
    if (axis.role != AxisRole::data || axis.words.empty()) continue;
    changes.push_back({{axis.name, axis.words[step % std::ssize(axis.words)]}});
  }
  return adapted(kernel, c.with("seed", c.integer("seed") ^ step), changes);
}

class Sequence : public Check {
 public:
  Sequence()
      : Check({"sequence", "many steps on one state, with its rows reused and permuted", 85}) {}

  std::string why_not(const Case& c) const override {
    const bool stateful = c.op().description().tensor(TensorRole::state) != nullptr;
    return stateful ? why_not_varied(c) : "the operator has no state";
  }

  // Each step is judged from the state that the kernel itself left, so the bound does not grow.
  void run(Trial& trial) const override {
    require_right_baseline(trial);
    Kernel& kernel = trial.kernel();
    // Any row may come into use, so none may hold NaN.
    const Case first = trial.c().with("unused", "plausible");
    const Prepared start = kernel.prepare(first);
    const Index steps = start.problem.live_bytes() < small_state_bytes ? sequence_steps : 2;
    Launch launch(kernel, start);
    Problem state = launch.execute();
    for (Index step = 1; step <= steps; ++step) {
      Problem next = kernel.prepare(step_of(kernel, first, step)).problem;
      carry_states(first.op().description(), state, next);
      launch.load(next);
      state = launch.execute();
      auto judgement = first.op()
                           .expect(next, start.conventions.declaration, Trial::max_reference_flops)
                           ->judge(next, state);
      if (judgement.finding)
        judgement.finding->message += fmt::format("; at step {} of a sequence", step);
      trial.require_pass(judgement);
    }
    trial.notes().facts["steps"] = steps;
  }
};

const bool sequence_added = Checks::add(std::make_unique<Sequence>());

}  // namespace

}  // namespace kvgate::harness
