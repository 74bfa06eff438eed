#include <array>

#include "harness/checks/bits.hpp"
#include "harness/checks/check.hpp"

namespace kvgate::harness {
namespace {

// A value of the `unused` axis, and its like for the workspace and shared memory.
struct Filling {
  const char* unused;
  std::uint32_t word;
};

constexpr std::array<Filling, 4> fillings{
    {{"nan", nan_word}, {"zero", 0}, {"huge", 0x7bff7bff}, {"plausible", 0x3c803c80}}};

const std::string poison_kind = "reads_unused";
const std::string poison_cause = "the result depends on unused memory";

void try_filling(Trial& trial, const Filling& filling) {
  Variant variant(trial, trial.c().with("unused", filling.unused), Variant::Answer::same);
  const auto after = variant.execute({.poison = filling.word});
  const auto blame = [&](const std::string& symptom, Facts details) {
    // Only a kernel that repeats itself can be said to depend on the filling.
    require_repeatable(trial);
    variant.fail({poison_kind, poison_cause,
                  fmt::format("{} (cache, table, outputs, workspace or shared memory): {}",
                              poison_cause, symptom),
                  std::move(details)});
  };
  if (const auto judgement = trial.expectation().judge(variant.problem(), after);
      judgement.finding) {
    // A race that happened to strike now is not the filling's doing.
    const auto again = variant.execute({.poison = filling.word});
    if (!trial.expectation().judge(variant.problem(), again).finding) variant.require_pass(after);
    blame(judgement.finding->message, judgement.finding->details);
  }
  if (!variant.repeats_itself()) return;
  if (const auto request = first_different_request(trial.c(), variant.digests(trial.baseline()),
                                                   variant.digests(after))) {
    blame(fmt::format("the bits of request {} change", *request), {{"request", *request}});
  }
}

class PoisonCheck : public Check {
 public:
  PoisonCheck()
      : Check({"poison", "NaN, zero, huge and plausible values in all unused memory", 20}) {}

  void run(Trial& trial) const override {
    require_right_baseline(trial);
    for (const auto& filling : fillings) {
      const bool is_baseline = filling.word == nan_word && trial.c().is_default("unused");
      if (!is_baseline) try_filling(trial, filling);
    }
  }
};

const bool poison_added = Checks::add(std::make_unique<PoisonCheck>());

}  // namespace
}  // namespace kvgate::harness
