#include "harness/checks/check.hpp"
#include "harness/checks/other_declarations.hpp"
#include "harness/launch/trial.hpp"

namespace kvgate::harness {
namespace {

class Values : public Check {
 public:
  Values() : Check({"values", "every output against the reference, within its error bound", 10}) {}

  void run(Trial& trial) const override {
    Judgement judgement = trial.baseline_judgement();
    if (judgement.finding) name_other_declaration(trial, *judgement.finding);
    trial.require_pass(judgement);
    if (auto why = trial.expectation().why_lax(); !why.empty())
      trial.notes().facts["lax_bound"] = why;
  }
};

const bool values_added = Checks::add(std::make_unique<Values>());

}  // namespace
}  // namespace kvgate::harness
