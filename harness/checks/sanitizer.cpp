#include "harness/checks/check.hpp"
#include "harness/launch/trial.hpp"

namespace kvgate::harness {
namespace {

// The worker only runs the case: it is the tools around it that judge.
class Sanitizer : public Check {
 public:
  Sanitizer()
      : Check({.name = "sanitizer",
               .help = "under compute-sanitizer: memory, races, barriers, unset reads",
               .rank = 200,
               .stock = false,
               .sanitized = true}) {}

  void run(Trial& trial) const override { trial.require_pass(trial.baseline_judgement()); }
};

const bool sanitizer_added = Checks::add(std::make_unique<Sanitizer>());

}  // namespace
}  // namespace kvgate::harness
