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
    const auto* described = description.tensor(tensor.name);
    if (described == nullptr || described->role != TensorRole::state) continue;
    to.buffers[tensor.buffer] = from.buffers[tensor.buffer];
  }
}

// The number that the case asks for, if it does. A user's operator may mean something else by it.
std::optional<Index> own_steps(const Case& c) {
  const bool has_axis = c.op().description().source.empty() && c.has("steps");
  return has_axis ? parse_integer(c.text("steps")) : std::nullopt;
}

// Other data. The first steps have each of its patterns in turn, padded indices among them; the
// rest keep the case's own, which may be one that never forgets an error.
Case step_of(Kernel& kernel, const Case& c, Index step) {
  std::vector<Pairs> changes;
  Index turn = step;
  for (const Axis& axis : c.op().axes()) {
    if (axis.role != AxisRole::data || axis.words.empty() || step > sequence_steps) continue;
    changes.push_back({{axis.name, axis.words[turn % std::ssize(axis.words)]}});
    // So that two axes do not move in step.
    turn += turn / std::ssize(axis.words);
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
    const Index steps = own_steps(first).value_or(
        start.problem.live_bytes() < small_state_bytes ? sequence_steps : 2);
    const auto drift = own_steps(first) ? first.op().follow_states() : nullptr;
    Launch launch(kernel, start);
    Problem state = launch.execute();
    for (Index step = 1; step <= steps; ++step) {
      Problem next = kernel.prepare(step_of(kernel, first, step)).problem;
      carry_states(first.op().description(), state, next);
      if (drift) drift->step(next);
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
    if (drift) trial.notes().facts["drift"] = drift->of(state);
  }
};

const bool sequence_added = Checks::add(std::make_unique<Sequence>());

}  // namespace

}  // namespace kvgate::harness
