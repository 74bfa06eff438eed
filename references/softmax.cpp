#include "references/softmax.hpp"

#include <algorithm>
#include <cmath>

namespace kvgate::ref {
namespace {

constexpr double tanh_error = 0x1p-11;  // Of a GPU's tanh instruction, relative.
constexpr double least_diffuse_keys = 16;

// Subnormal doubles are slow, and far below anything that a kernel can hold.
double exp_or_zero(double x) { return x < -300 ? 0 : std::exp(x); }

double log_add(double a, double b) {
  return std::max(a, b) + std::log1p(exp_or_zero(-std::abs(a - b)));
}

struct Score {
  double value = -infinity;
  double tilt = 0;   // Its derivative by the logarithm of the scale.
  double error = 0;  // The part of d that comes from computing it.
};

// `dot` is q.k, and `dot_error` how far a kernel's may be from it.
Score score_of(const Attention& attention, double dot, double dot_error, double bias) {
  const double scaled = attention.scale * dot;
  Score score{scaled, scaled, std::abs(attention.scale) * dot_error};
  if (const double cap = attention.softcap; cap != 0) {
    const double squashed = std::tanh(scaled / cap);
    score.value = cap * squashed;
    score.tilt *= 1 - squashed * squashed;
    score.error += tanh_error * std::abs(score.value) + 0x1p-21 * cap;
  }
  score.error += 0x1p-22 * (std::abs(score.value) + std::abs(bias));
  score.value += bias;
  return score;
}

struct Peak {
  double score = -infinity;  // m
  Index keys = 0;            // L
};

// Leaves each key's Score in `weights`.
Peak score_keys(const Attention& attention, const Query& query, const Arithmetic& arithmetic,
                const KeyWeights& weights) {
  const double dot_error = arithmetic.dot_error(std::ssize(query.q));
  const double shift_error = arithmetic.shifted_alibi ? 0x1p-21 * query.slope * attention.keys : 0;
  Peak peak;
  for (Index i = 0; i < std::ssize(weights.p); ++i) {
    const Index key = weights.first + i;
    Score score;
    if (attention.sees(query, key)) {
      score = score_of(attention, weights.p[i], dot_error * weights.error[i],
                       -query.slope * static_cast<double>(query.position - key));
      peak = {std::max(peak.score, score.value), peak.keys + 1};
    }
    weights.p[i] = score.value;
    weights.tilt[i] = score.tilt;
    weights.error[i] = score.error + std::abs(shift_error);
  }
  return peak;
}

// Turns scores into probabilities that sum to 1; returns Z.
double normalise(std::span<double> scores, double peak) {
  double sum = 0;
  for (double& score : scores) sum += score = exp_or_zero(score - peak);
  for (double& score : scores) score /= sum;
  return sum;
}

// Means, under the probabilities, of what an error d in the exponent does to one of them.
struct Drift {
  double up = 0;      // expm1(d)
  double down = 0;    // exp(-d)
  double square = 0;  // expm1(d)^2

  void add(double p, double d) {
    if (p == 0) return;
    const double growth = std::expm1(d);
    up += p * growth;
    down += p / (1 + growth);
    square += p * growth * growth;
  }
  void scale(double factor) { *this = {up * factor, down * factor, square * factor}; }
};

struct KeySums {
  Drift drift;
  double cast_error = 0;  // sum w
  double tilt = 0;
  double squares = 0;  // sum p^2
};

// Sums over the keys alone, as if there were no sink. Leaves each key's w in `weights.error`.
KeySums sum_keys(const KeyWeights& weights, double shared_error, double roundoff, double flushed) {
  KeySums sums;
  for (std::size_t i = 0; i < weights.p.size(); ++i) {
    const double p = weights.p[i];
    sums.drift.add(p, weights.error[i] + shared_error);
    sums.cast_error += weights.error[i] = std::max(roundoff * p, std::min(p, flushed));
    sums.tilt += p * weights.tilt[i];
    sums.squares += p * p;
  }
  return sums;
}

double lse_bound(const Softmax& row, const Drift& drift, double normaliser_error) {
  return std::log1p(drift.up) - std::log1p(-std::min(normaliser_error, 1.0)) +
         Arithmetic::sum_error(row.keys) + 0x1p-22 * std::abs(row.lse);
}

Softmax without_keys(const Query& query, const Arithmetic& arithmetic, const KeyWeights& weights) {
  std::ranges::fill(weights.p, 0.0);
  Softmax row;
  if (arithmetic.sink_in_lse && query.sink != -infinity) {
    row.lse = query.sink;
    row.lse_bound = lse_bound(row, {}, 0);
  }
  return row;
}

}  // namespace

Softmax softmax(const Attention& attention, const Query& query, const Arithmetic& arithmetic,
                const KeyWeights& weights) {
  const Peak peak = score_keys(attention, query, arithmetic, weights);
  if (peak.keys == 0) return without_keys(query, arithmetic, weights);
  const double key_lse = peak.score + std::log(normalise(weights.p, peak.score));

  // A kernel may take the sink as its maximum, and so lose more of P to underflow.
  const double top = std::max(peak.score, query.sink);
  const double flushed =
      underflow_error(arithmetic.probabilities) / arithmetic.prescale * std::exp(top - key_lse);
  const double roundoff = unit_roundoff(arithmetic.probabilities);
  const double shared_error =
      0x1p-22 * (std::max(std::abs(peak.score), std::abs(top)) + std::log(peak.keys)) +
      arithmetic.exp_error() + 0x1p-21;
  const KeySums sums = sum_keys(weights, shared_error, roundoff, flushed);

  // The sink is one more key, whose value is 0. The others keep this share of the probability.
  const double lse = log_add(key_lse, query.sink);
  const double share = exp_or_zero(key_lse - lse);
  Drift drift = sums.drift;
  drift.scale(share);
  drift.add(1 - share, shared_error + 0x1p-22 * std::abs(query.sink));

  const double key_w = arithmetic.rounded_normaliser ? sums.cast_error : 0;
  const double w = share * key_w;
  const double value_error = arithmetic.cache_error() + unit_roundoff(arithmetic.partials) +
                             Arithmetic::sum_error(peak.keys);
  for (std::size_t i = 0; i < weights.p.size(); ++i) {
    const double p = weights.p[i] *= share;
    weights.error[i] = share * weights.error[i] / (1 - w) + value_error * p;
    weights.tilt[i] = p * (weights.tilt[i] - share * sums.tilt);
  }

  Softmax row{.keys = peak.keys,
              .lse = arithmetic.sink_in_lse ? lse : key_lse,
              .denominator = lse,
              .shift = std::sqrt(drift.square) / drift.down,
              .normaliser = w / (1 - w),
              .diffuse = sums.squares * least_diffuse_keys <= 1 && sums.cast_error <= 2 * roundoff};
  row.lse_bound =
      arithmetic.sink_in_lse ? lse_bound(row, drift, w) : lse_bound(row, sums.drift, key_w);
  return row;
}

}  // namespace kvgate::ref
