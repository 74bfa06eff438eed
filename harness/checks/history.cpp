#include <algorithm>
#include <deque>

#include "harness/checks/bits.hpp"
#include "harness/checks/check.hpp"
#include "harness/launch/timing/honesty.hpp"

namespace kvgate::harness {
namespace {

const std::string finding_kind = "history_dependent";
const std::string cause = "the result depends on earlier calls";

// Calls that are likely to take other paths than the case does: a wide one of several tokens, then
// a small one of one token. Both split, since that is what uses a workspace.
std::vector<Case> other_calls(Kernel& kernel, const Case& c) {
  auto lengths = other_lengths(c);
  lengths.push_back(2);
  const auto wide = with_requests(kernel, c, lengths);
  const auto& tokens = c.axis(AxisRole::tokens);
  const bool one_token = !tokens.empty() && c.text(tokens) == "1";
  const auto small = with_requests(kernel, c, {std::min<Index>(longest_of(c), 130)});
  return {adapted(kernel, wide, {forced_parts(c, 3), one_token ? Pairs{{tokens, "2"}} : Pairs{}}),
          with_default(kernel, adapted(kernel, small, {forced_parts(c, 2)}), tokens)};
}

class History : public Check {
 public:
  History() : Check({"history", "a sequence of different calls on one workspace", 80}) {}

  std::string why_not(const Case& c) const override { return why_not_varied(c); }

  void run(Trial& trial) const override {
    require_right_baseline(trial);
    Kernel& kernel = trial.kernel();
    Variant given(trial, trial.c(), Variant::Answer::same);
    Variant reseeded(trial, trial.c().with("seed", trial.c().integer("seed") ^ 1),
                     Variant::Answer::own);
    const auto& promised = given.declaration().text("workspace");
    Prepared roomy = given.prepared();
    std::deque<Variant> others;
    for (const auto& c : other_calls(kernel, trial.c())) {
      const auto needs = kernel.lay_out(c);
      if (needs.conventions.declaration.text("workspace") != promised) continue;
      others.emplace_back(trial, c, Variant::Answer::own);
      roomy.workspace_bytes = std::max(roomy.workspace_bytes, needs.workspace_bytes);
    }

    Launch launch(kernel, roomy);
    const auto first = launch.execute();
    given.require_pass(first);
    // A workspace that must be zeroed for each call is zeroed before a plan only.
    if (promised != "zeroed_each_call") {
      launch.load(given.problem());
      launch.run();
      given.require_pass(launch.collect(), {finding_kind, cause, "in a second run after one plan"});
    }
    launch.load(reseeded.problem());
    const auto second = launch.execute();
    if (given.digests(second) == given.digests(first)) {
      const auto judgement = reseeded.expectation().judge(reseeded.problem(), second);
      if (judgement.finding) {
        auto finding = stale_answer(*judgement.finding);
        finding.kind = finding_kind;
        given.fail(finding);
      }
    }
    reseeded.require_pass(second, {finding_kind, cause, "after a call on other data"});
    const Circumstance after_others{finding_kind, cause,
                                    "after calls of other shapes on its workspace"};
    for (auto& other : others) {
      if_supported([&] {
        other.require_pass(other.execute({.workspace = launch.workspace()}), after_others);
      });
    }
    launch.load(given.problem());
    const auto last = launch.execute();
    given.require_pass(last, after_others);
    if (given.repeats_itself() && given.digests(first) != given.digests(last)) {
      require_repeatable(trial);
      given.fail(
          {finding_kind, cause, fmt::format("{}: {}, the bits change", cause, after_others.when)});
    }
  }
};

const bool history_added = Checks::add(std::make_unique<History>());

}  // namespace
}  // namespace kvgate::harness
