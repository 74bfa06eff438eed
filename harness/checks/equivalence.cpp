#include <algorithm>

#include "harness/checks/bits.hpp"
#include "harness/checks/check.hpp"

namespace kvgate::harness {
namespace {

constexpr Index prefill_tokens = 257;
constexpr Index crowd_factor = 5;
// Split results are as large as the outputs, twice over in FP32.
constexpr Index most_partial_bytes = Index{16} << 20;

std::vector<Case> other_schedules(Trial& trial) {
  Index output_bytes = 1;
  for (const auto& buffer : trial.prepared().problem.buffers) {
    if (buffer.role == Role::output) output_bytes += buffer.live_bytes();
  }
  const Index many = std::clamp<Index>(most_partial_bytes / (2 * output_bytes), 3, 131);
  const auto with = [&](const std::string& splits, const char* order) {
    return adapted(trial.kernel(), trial.c(), {{{"splits", splits}}, {{"order", order}}});
  };
  return {with(trial.c().has("splits") && trial.c().text("splits") == "1" ? "auto" : "1", "linear"),
          with("2", "reversed"), with(std::to_string(many), "shuffled")};
}

// The tokens of the first request, as the `tokens` axis of a packed batch gives them.
std::string first_tokens(const Case& c) {
  const auto& text = c.text("tokens");
  return text.starts_with("upto-") ? text.substr(5) : text.substr(0, text.find(':'));
}

// Batches that have the same first request. A request's data depends only on its place and length.
std::vector<Case> other_company(Trial& trial) {
  Kernel& kernel = trial.kernel();
  const Case& c = trial.c();
  const Index first = lengths_of(c).front();
  std::vector<Index> crowd(crowd_factor * std::ssize(leading_lengths(c)) + 2, 1);
  crowd.front() = first;
  crowd.back() = c.has("kv_block") ? first : 2 * first + 1;
  const auto alone = with_requests(kernel, c, {first});
  std::vector<Case> cases{alone, with_requests(kernel, c, crowd)};
  if (c.has("tokens")) {
    const auto tokens = first_tokens(c);
    cases.front() = adapted(kernel, alone, {{{"tokens", tokens}}});
    const auto pair = with_requests(kernel, c, {first, 2});
    const auto mixed =
        adapted(kernel, pair, {{{"tokens", fmt::format("{}:{}", tokens, prefill_tokens)}}});
    if (mixed != pair) cases.push_back(mixed);
  }
  return cases;
}

bool is_batch_invariant(const Declaration& declaration) {
  return declaration.text("determinism") == "batch_invariant";
}

void require_batch_invariance(Trial& trial) {
  const auto given = trial.expectation().digests(trial.baseline());
  for (const auto& c : other_company(trial)) {
    if (c == trial.c()) continue;
    if_supported([&] {
      Variant variant(trial, c, Variant::Answer::own);
      if (variant.declaration() != trial.prepared().conventions.declaration) return;
      const auto after = variant.execute();
      variant.uphold(after);
      if (first_different_request(trial.c(), given, variant.digests(after)) != 0) return;
      variant.fail({"batch_dependent", "a request's bits depend on its batch",
                    "not batch invariant, as the kernel declares: the bits of request 0 change "
                    "with the rest of the batch"});
    });
  }
}

class Equivalence : public Check {
 public:
  Equivalence()
      : Check({"equivalence", "other split counts and page orders; reruns; a request alone", 60}) {}

  void run(Trial& trial) const override {
    require_right_baseline(trial);
    require_repeatable(trial);
    run_variants(trial, other_schedules(trial), Variant::Answer::same);
    if (is_generated(trial.c()) && is_batch_invariant(trial.prepared().conventions.declaration)) {
      require_batch_invariance(trial);
    }
  }
};

const bool added = Checks::add(std::make_unique<Equivalence>());

}  // namespace
}  // namespace kvgate::harness
