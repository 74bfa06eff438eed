#include "harness/checks/bits.hpp"

#include <algorithm>

namespace kvgate::harness {

std::optional<Index> first_different_request(const Case& c, const Digests& a, const Digests& b) {
  const Index at = std::ranges::mismatch(a, b).in1 - a.begin();
  if (at == std::ssize(a)) return std::nullopt;
  // Some operators have a digest for each token.
  return c.op().description().generated ? at / std::max<Index>(std::ssize(a) / request_count(c), 1)
                                        : at;
}

void require_repeatable(Trial& trial) {
  Variant again(trial, trial.c(), Variant::Answer::same);
  const auto after = again.execute();
  again.require_pass(after);
  if (!again.repeats_itself()) return;
  const auto request =
      first_different_request(trial.c(), again.digests(trial.baseline()), again.digests(after));
  if (!request) return;
  again.fail({"not_deterministic",
              "two runs differ",
              fmt::format("not deterministic: two runs on one input differ in request {}; the "
                          "kernel declares determinism={}",
                          *request, again.declaration().text("determinism")),
              {{"request", *request}}});
}

}  // namespace kvgate::harness
