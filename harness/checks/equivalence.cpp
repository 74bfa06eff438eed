#include <algorithm>

#include "harness/checks/bits.hpp"
#include "harness/checks/check.hpp"

namespace kvgate::harness {
namespace {

constexpr Index prefill_tokens = 257;
constexpr Index crowd = 48;
constexpr Index long_row = 4096;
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
std::vector<Case> other_company(Kernel& kernel, const Case& c) {
  const Index first = lengths_of(c).front();
  const auto alone = with_requests(kernel, c, {first});
  std::vector<Case> cases{alone};
  for (const Index size : {crowd, crowd / 4, c.integer("batch") + 1}) {
    std::vector<Index> lengths(std::min(size, crowd), 1);
    lengths.front() = first;
    cases.push_back(with_requests(kernel, c, lengths));
    if (is_affordable(cases.back(), c)) break;
    cases.pop_back();
  }
  // The longest request often decides the schedule, and the longest query the variant.
  cases.push_back(with_requests(kernel, c, {first, c.has("kv_block") ? first : first + 129}));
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

// A short row is summed in one order whatever the schedule, and so would show nothing.
Case with_a_long_row(Kernel& kernel, const Case& c) {
  const Pairs few_heads{{"heads", "8"}, {"kv_heads", "1"}};
  const auto light = adapted(kernel, c,
                             {{{"tokens", "1"}, {"mask", "causal"}},
                              c.integer("heads") > 8 ? few_heads : Pairs(),
                              {{"splits", "auto"}},
                              {{"window", "none"}},
                              {{"data", "normal"}},
                              {{"capacity", "exact"}}});
  return adapted(kernel, with_requests(kernel, light, {long_row}),
                 {{{"k", std::to_string(long_row)}}});
}

bool is_batch_invariant(const Declaration& declaration) {
  return declaration.text("determinism") == "batch_invariant";
}

void require_batch_invariance(Trial& trial, const Case& c) {
  Variant given(trial, c, Variant::Answer::own);
  if (!is_batch_invariant(given.declaration())) return;
  const auto bits = given.digests(c == trial.c() ? trial.baseline() : given.execute());
  for (const auto& other : other_company(trial.kernel(), c)) {
    if (other == c) continue;
    if_supported([&] {
      Variant variant(trial, other, Variant::Answer::own);
      if (variant.declaration() != given.declaration()) return;
      const auto after = variant.execute();
      variant.require_pass(after);
      if (first_different_request(c, bits, variant.digests(after)) != 0) return;
      variant.fail({"batch_dependent", "a request's bits depend on its batch",
                    fmt::format("not batch invariant, against the declaration: the bits of request "
                                "0 differ between batches of {} and {}",
                                c.integer("batch"), other.integer("batch"))});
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
    if (!is_generated(trial.c())) return;
    if (!is_batch_invariant(trial.prepared().conventions.declaration)) return;
    require_batch_invariance(trial, trial.c());
    if (!trial.c().has("splits")) return;
    if_supported(
        [&] { require_batch_invariance(trial, with_a_long_row(trial.kernel(), trial.c())); });
  }
};

const bool equivalence_added = Checks::add(std::make_unique<Equivalence>());

}  // namespace
}  // namespace kvgate::harness
