#include <algorithm>

#include "harness/checks/bits.hpp"
#include "harness/checks/check.hpp"

namespace kvgate::harness {
namespace {

constexpr Index prefill_tokens = 257;
constexpr Index crowd = 48;

// Split results are as large as the outputs, twice over in FP32.
constexpr Index most_partial_bytes = Index{16} << 20;

std::vector<Case> other_schedules(Trial& trial) {
  Index output_bytes = 1;
  for (const auto& buffer : trial.prepared().problem.buffers) {
    if (buffer.role == Role::output) output_bytes += buffer.live_bytes();
  }
  const Index many = std::clamp<Index>(most_partial_bytes / (2 * output_bytes), 3, 131);
  // Each run has another value of every schedule axis.
  std::vector<std::vector<Pairs>> runs;
  for (const Axis& axis : trial.c().op().axes()) {
    if (axis.role != AxisRole::schedule) continue;
    auto values = axis.words;
    if (axis.integers) {
      values = {trial.c().text(axis.name) == "1" ? axis.fallback : "1", "2",
                std::to_string(std::min(many, axis.integers->most))};
    } else {
      std::erase(values, axis.spread);
      std::ranges::rotate(values, values.begin() + 1);
    }
    runs.resize(std::max(runs.size(), values.size()));
    for (std::size_t i = 0; i < values.size(); ++i) runs[i].push_back({{axis.name, values[i]}});
  }
  std::vector<Case> cases;
  cases.reserve(runs.size());
  for (const auto& changes : runs) cases.push_back(adapted(trial.kernel(), trial.c(), changes));
  return cases;
}

// The tokens of the first request, as the `tokens` axis of a packed batch gives them.
std::string first_tokens(const Case& c) {
  const auto& text = c.text(c.axis(AxisRole::tokens));
  return text.starts_with("upto-") ? text.substr(5) : text.substr(0, text.find(':'));
}

// Batches that have the same first request. A request's data depends only on its place and length.
std::vector<Case> other_company(Kernel& kernel, const Case& c) {
  const Index first = request_lengths(c).front();
  const auto alone = with_requests(kernel, c, {first});
  std::vector<Case> cases{alone};
  for (const Index size : {crowd, crowd / 4, request_count(c) + 1}) {
    std::vector<Index> lengths(std::min(size, crowd), 1);
    lengths.front() = first;
    cases.push_back(with_requests(kernel, c, lengths));
    if (is_affordable(cases.back(), c)) break;
    cases.pop_back();
  }
  // The longest request often decides the schedule, and the longest query the variant.
  cases.push_back(with_requests(kernel, c, {first, first + 129}));
  if (const auto& axis = c.axis(AxisRole::tokens); !axis.empty()) {
    const auto tokens = first_tokens(c);
    cases.front() = adapted(kernel, alone, {{{axis, tokens}}});
    const auto pair = with_requests(kernel, c, {first, 2});
    const auto mixed =
        adapted(kernel, pair, {{{axis, fmt::format("{}:{}", tokens, prefill_tokens)}}});
    if (mixed != pair) cases.push_back(mixed);
  }
  // Where all requests have one length, a longer one changes the first too.
  std::erase_if(cases, [&](const Case& other) { return request_lengths(other).front() != first; });
  return cases;
}

// A short row is summed in one order whatever the schedule, and so would show nothing.
Case with_a_long_row(Kernel& kernel, const Case& c) {
  return with_requests(kernel, adapted(kernel, c, c.op().description().long_row),
                       {long_row_length});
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
                                request_count(c), request_count(other))});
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
    if (trial.c().axis(AxisRole::requests).empty()) return;
    if (!is_batch_invariant(trial.prepared().conventions.declaration)) return;
    require_batch_invariance(trial, trial.c());
    if (trial.c().op().description().long_row.empty()) return;
    if_supported(
        [&] { require_batch_invariance(trial, with_a_long_row(trial.kernel(), trial.c())); });
  }
};

const bool equivalence_added = Checks::add(std::make_unique<Equivalence>());

}  // namespace
}  // namespace kvgate::harness
