#include "harness/operators/attention/diagnosis.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace kvgate::harness {
namespace {

bool is_nan(double value) { return std::isnan(value); }

std::optional<Explanation> find_other_row(const Evidence& evidence,
                                          std::span<const ref::AttentionRow> answers) {
  const QueryIndex& index = evidence.inputs.index();
  const auto nearest = std::ranges::min_element(answers, {}, [&](const ref::AttentionRow& other) {
    return other.out.empty() ? ref::infinity : distance(evidence.got, other.out);
  });
  if (!evidence.matches(*nearest)) return std::nullopt;
  const QueryRow row = index.row(nearest - answers.begin());
  return Explanation{
      "a row holds another row's answer",
      fmt::format("that of request {}, token {}, head {}", row.request, row.token, row.head)};
}

bool is_reordered(Lses lses) {
  if (std::ranges::any_of(lses.got, is_nan) || std::ranges::any_of(lses.expected, is_nan)) {
    return false;
  }
  std::ranges::sort(lses.got);
  std::ranges::sort(lses.expected);
  return std::ranges::equal(lses.got, lses.expected, [&](double got, double expected) {
    return bound_share(got, expected, lses.bound) <= 1;
  });
}

}  // namespace

std::optional<Explanation> explain_out(const Evidence& evidence,
                                       std::span<const ref::AttentionRow> answers) {
  if (evidence.answer.keys == 0) return Explanation{"a row that sees no key is not set to 0"};
  if (first_not_finite(evidence.got).share > 0) return std::nullopt;
  if (dot(evidence.got, evidence.got) == 0) {
    return Explanation{"keys are dropped", "all of them: the row is 0"};
  }
  // A search over runs of keys has many candidates, and so the best chance of a false match.
  for (const auto explain : {explain_by_masks, explain_by_weights, explain_by_scales,
                             explain_by_lost_keys, explain_by_foreign_keys}) {
    if (auto found = explain(evidence)) return found;
  }
  return find_other_row(evidence, answers);
}

std::optional<Explanation> explain_lse(const Evidence& evidence, const Lses& lses) {
  const ref::AttentionRow& answer = evidence.answer;
  const double got = lses.got[evidence.inputs.index().number(evidence.row)];
  const auto is = [&](double value) { return std::abs(got - value) <= 2 * answer.lse_bound; };
  // Values that are all nearly right are a reordering of the right ones too.
  if (std::abs(got - answer.lse) > 16 * lses.bound && is_reordered(lses)) {
    return Explanation{"the LSEs are right but in other places", "see lse_layout"};
  }
  if (answer.lse == -ref::infinity) {
    return Explanation{"the LSE of a row that sees no key is not as declared", "see lse_empty"};
  }
  const bool natural = lses.unit == 1;
  if (is(answer.lse * (natural ? std::numbers::log2e : std::numbers::ln2))) {
    return Explanation{natural ? "LSE is in base 2" : "LSE is in base e", "see lse_base"};
  }
  const ref::Attention attention = evidence.attention();
  if (const double sink = attention.queries.front().sink; sink != -ref::infinity) {
    ref::Arithmetic other = evidence.arithmetic;
    other.sink_in_lse = !other.sink_in_lse;
    if (is(ref::attend(attention, other).front().lse)) {
      return Explanation{other.sink_in_lse ? "LSE counts the sink" : "LSE leaves out the sink",
                         "see lse_sink"};
    }
  }
  const double counted = std::round(std::exp(got));
  if (attention.census && counted <= 2.0 * answer.keys && is(std::log(counted))) {
    return Explanation{"LSE counts the wrong number of keys",
                       fmt::format("{} in place of {}", counted, answer.keys)};
  }
  return std::nullopt;
}

}  // namespace kvgate::harness
