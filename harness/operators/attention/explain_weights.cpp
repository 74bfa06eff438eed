// Mistakes that leave every key a slightly wrong weight: too few bits, or a wrong merge of splits.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <set>

#include "harness/operators/attention/evidence.hpp"

namespace kvgate::harness {
namespace {

constexpr Index most_reweighed_keys = 16384;
constexpr auto wrong_base = "splits are merged with exponentials of the wrong base";
constexpr auto rounded_scores = "scores are rounded to 16 bits";
constexpr auto rounded_lses = "the LSEs of splits are rounded to 16 bits";

// What a mistake makes of the probabilities, before they are divided by their sum.
struct Reweighing {
  Explanation explanation;
  std::vector<double> weights;
};

// A kernel rounds a logarithm x as `unit` times x: before the scale, after it, or in base 2.
double rounding_factor(Format format, double x, double unit) {
  return std::exp(ref::round_to(format, x * unit) / unit - x);
}

void add_rounded_scores(std::vector<Reweighing>& all, const Evidence& evidence,
                        const std::vector<double>& p, double scale) {
  const Format half = evidence.arithmetic.half();
  const std::vector<std::vector<double>> ways{
      {1}, {1 / scale}, {1 / scale, 1}, {std::numbers::log2e}};
  for (const auto& units : ways) {
    auto weights = p;
    for (double& weight : weights) {
      for (const double unit : units) {
        if (weight == 0) break;
        weight *= rounding_factor(half, std::log(weight) + evidence.answer.denominator, unit);
      }
    }
    all.push_back({{rounded_scores}, std::move(weights)});
  }
}

// `factor` gives what a split's weight is multiplied by, from its LSE less the row's.
void add_merges(std::vector<Reweighing>& all, const std::vector<double>& p, const char* cause,
                const std::function<double(double)>& factor) {
  const Index keys = std::ssize(p);
  std::set<Index> sizes;
  for (Index size = 16; size < keys; size *= 2) sizes.insert(size);
  for (const Index splits : {2, 3, 4, 8, 16, 32}) {
    // With splits of a key or two, this is a mistake in the scores.
    if (keys >= 8 * splits) sizes.insert(ceil_div(keys, splits));
  }
  for (const Index size : sizes) {
    auto weights = p;
    for (Index first = 0; first < keys; first += size) {
      const auto split = std::span(weights).subspan(first, std::min(size, keys - first));
      const double mass = std::accumulate(split.begin(), split.end(), 0.0);
      const double change = mass > 0 ? factor(std::log(mass)) : 0;
      for (double& weight : split) weight *= change;
    }
    all.push_back({{cause, fmt::format("as with splits of {} keys", size)}, std::move(weights)});
  }
}

struct Reweighed {
  std::optional<Explanation> match = {};
  // Of the rounding that comes nearest to the kernel's row, whether or not it matches.
  double rounding_distance = ref::infinity;
};

Reweighed try_reweighings(const Evidence& evidence) {
  const ref::Attention attention = evidence.attention();
  const auto [first, p] = ref::probabilities(attention, evidence.arithmetic);
  std::vector<Reweighing> all;
  add_rounded_scores(all, evidence, p, attention.scale);
  for (const double unit : {1.0, std::numbers::log2e}) {
    add_merges(all, p, rounded_lses, [&](double lse) {
      return rounding_factor(evidence.arithmetic.half(), lse + evidence.answer.denominator, unit);
    });
  }
  for (const double power : {std::numbers::ln2, std::numbers::log2e}) {
    add_merges(all, p, wrong_base, [&](double lse) { return std::exp((power - 1) * lse); });
  }

  std::vector<std::vector<double>> sums(all.size(), std::vector<double>(attention.v_dim));
  std::vector<double> value(attention.v_dim);
  for (std::size_t key = 0; key < p.size(); ++key) {
    if (p[key] == 0) continue;
    attention.load_value(first + static_cast<Index>(key), value);
    for (std::size_t i = 0; i < all.size(); ++i) {
      for (std::size_t d = 0; d < value.size(); ++d) sums[i][d] += all[i].weights[key] * value[d];
    }
  }

  const double sink = 1 - std::accumulate(p.begin(), p.end(), 0.0);
  Reweighed result;
  std::vector<Explanation> found;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const double mass = std::accumulate(all[i].weights.begin(), all[i].weights.end(), sink);
    ref::AttentionRow other = evidence.answer;
    std::ranges::transform(sums[i], other.out.begin(), [&](double sum) { return sum / mass; });
    Explanation& one = all[i].explanation;
    one.distance = distance(evidence.got, other.out);
    if (one.cause != wrong_base)
      result.rounding_distance = std::min(result.rounding_distance, one.distance);
    if (evidence.matches(other)) found.push_back(one);
  }
  if (found.empty()) return result;
  auto best = std::ranges::min(found, {}, &Explanation::distance);
  // Where one key carries each split, its score is that split's LSE.
  const auto fits = [&](const char* cause) {
    return std::ranges::any_of(found, [&](const Explanation& one) {
      return one.cause == cause && one.distance <= 1.25 * best.distance;
    });
  };
  if (fits(rounded_scores) && fits(rounded_lses)) {
    best.cause = "scores, or the LSEs of splits, are rounded to 16 bits";
    best.detail.clear();
  }
  result.match = best;
  return result;
}

ref::Attention::Load in_fp8(ref::Attention::Load load) {
  return [load = std::move(load)](Index key, std::span<double> row) {
    load(key, row);
    for (double& value : row) value = ref::round_to(Format::e4m3, value);
  };
}

}  // namespace

std::optional<Explanation> explain_by_weights(const Evidence& evidence) {
  if (evidence.answer.keys > most_reweighed_keys) return std::nullopt;
  const auto [found, rounding_distance] = try_reweighings(evidence);
  // A score near a tie may be rounded the other way than here, so most of the way is enough.
  const bool near_rounding = 2 * rounding_distance < distance(evidence.got, evidence.answer.out);
  if (found || near_rounding) {
    // A key or a short split whose weight is far off looks much like one that is lost. Where the
    // two are alike, neither is named.
    auto lost = explain_by_lost_keys(evidence);
    if (found && (!lost || lost->distance > 2 * found->distance)) return found;
    if (lost && near_rounding)
      return Explanation{"", "as if keys were lost, or scores rounded to 16 bits"};
    if (lost && lost->distance <= 1.1 * found->distance) return lost;
    if (lost) return Explanation{"", "as if keys were lost, or splits merged in the wrong base"};
  }
  ref::Attention attention = evidence.attention();
  attention.load_key = in_fp8(attention.load_key);
  attention.load_value = in_fp8(attention.load_value);
  if (!evidence.matches(evidence.ask(attention))) return std::nullopt;
  return Explanation{"K and V are rounded to FP8"};
}

}  // namespace kvgate::harness
