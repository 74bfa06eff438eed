#include "harness/checks/check.hpp"
#include "harness/launch/trial.hpp"

namespace kvgate::harness {
namespace {

class Guard : public Check {
 public:
  Guard() : Check({"guard", "every buffer against unmapped memory, by each end in turn", 0}) {}

  void run(Trial& trial) const override {
    const auto& by_end = trial.baseline();
    const auto by_start = Launch(trial.kernel(), trial.prepared(), {.edge = Edge::start}).execute();

    // A wrong value is the `values` check's to report, unless where the buffers lie decides it.
    const auto& judgement = trial.baseline_judgement();
    if (judgement.finding) {
      if (judgement.finding->kind == "out_of_bounds_write") trial.require_pass(judgement);
    } else if (trial.expectation().digests(by_start) != trial.expectation().digests(by_end)) {
      trial.judge(trial.prepared().problem, by_start);
    }
  }
};

const bool guard_added = Checks::add(std::make_unique<Guard>());

}  // namespace
}  // namespace kvgate::harness
