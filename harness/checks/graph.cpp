#include "harness/checks/check.hpp"
#include "harness/checks/variant.hpp"

namespace kvgate::harness {
namespace {

// The buffers of one batch size, and the graph that was captured on them.
class Captured {
 public:
  Captured(Kernel& kernel, const Variant& dummy) : launch_(kernel, dummy.prepared()) {
    // The first call may load code or allocate, which a graph cannot hold.
    launch_.execute();
    launch_.plan();
    graph_ = launch_.capture();
  }

  void replay(Variant& step, const std::string& when) {
    launch_.load(step.problem());
    launch_.plan();
    graph_();
    step.require_pass(launch_.collect(), {"wrong_replay", "wrong under graph replay", when});
  }

 private:
  Launch launch_;
  Task graph_;
};

class Graph : public Check {
 public:
  Graph()
      : Check({.name = "graph",
               .help = "capture two batch sizes on dummy inputs, replay on real ones",
               .rank = 70,
               .ability = "graph"}) {}

  std::string why_not(const Case& c) const override { return why_not_varied(c); }

  void run(Trial& trial) const override {
    Kernel& kernel = trial.kernel();
    kernel.require(traits().ability);
    require_right_baseline(trial);
    const auto fixed = with_fixed_shapes(kernel, trial.c());
    const Index batch = request_count(fixed);
    const auto larger =
        adapted(kernel, other_step(kernel, fixed, other_lengths(fixed)),
                {{{fixed.axis(AxisRole::requests), std::to_string(batch + 1 + batch / 4)}}});
    Variant real(trial, fixed, Variant::Answer::same);
    Variant dummy(trial, other_step(kernel, fixed, {1}), Variant::Answer::own);
    Variant other(trial, larger, Variant::Answer::own);

    Captured own_graph(kernel, dummy);
    Captured other_graph(kernel, other);
    own_graph.replay(real, "after the inputs changed in place");
    other_graph.replay(other, "after the replay of another batch size");
    own_graph.replay(dummy, "after the inputs changed back");
  }
};

const bool graph_added = Checks::add(std::make_unique<Graph>());

}  // namespace
}  // namespace kvgate::harness
