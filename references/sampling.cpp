#include "references/sampling.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <numeric>

#include "references/inexact.hpp"

namespace kvgate::ref {

double mass_error(Index vocabulary) { return summing_error(std::min<Index>(vocabulary, 2048) + 6); }

KeptTokens filter_tokens(std::span<const double> scores, const TokenFilter& filter) {
  KeptTokens kept;
  auto& [order, least, most] = kept;
  for (Index token = 0; token < std::ssize(scores); ++token) {
    if (filter.logits ? std::isfinite(scores[token]) : scores[token] > 0) order.push_back(token);
  }
  if (order.empty()) return kept;
  std::ranges::stable_sort(order, std::greater(), [&](Index token) { return scores[token]; });
  const Index count = std::ssize(order);
  const Eigen::ArrayXd sorted =
      Eigen::Map<const Eigen::ArrayXd>(scores.data(), std::ssize(scores))(order);
  const Eigen::ArrayXd weights = filter.logits ? Eigen::ArrayXd((sorted - sorted[0]).exp())
                                               : Eigen::ArrayXd(sorted / sorted[0]);
  std::vector<double> sums(count);
  std::partial_sum(weights.begin(), weights.end(), sums.begin());

  // A logit that is over 32 below the largest has no weight to speak of.
  const double weight_error =
      (filter.logits ? 8 + 3 * (std::abs(sorted[0]) + 32) : 4) * fp32_roundoff;
  const auto cut_at = [&](Index fewest, Index fullest) {
    const auto with_ties = [&](Index n) {
      return (sorted >= sorted[std::min(n, count) - 1]).count();
    };
    least = std::min(least, filter.ties == Ties::all ? with_ties(fewest) : fewest);
    most = std::min(most, filter.ties == Ties::first ? fullest : with_ties(fullest));
  };
  least = most = count;
  if (const auto& share = filter.min_p) {
    const auto above = [&](double error) {
      return (weights >= std::min(*share * (1 + error), 1.0)).count();
    };
    cut_at(above(2 * weight_error), above(-2 * weight_error));
  }
  if (filter.top_k) cut_at(*filter.top_k, *filter.top_k);
  if (const auto& share = filter.top_p) {
    const double error = 2 * (mass_error(std::ssize(scores)) + weight_error);
    const auto reaching = [&](double part, Index of) {
      const double total = filter.whole_mass ? sums.back() : sums[of - 1];
      return std::ranges::lower_bound(sums, part * total) - sums.begin() + 1;
    };
    cut_at(reaching(*share - error, least), reaching(*share + error, most));
  }
  return kept;
}

// The margin is for the product, or for the GPU's quotient p / q.
std::optional<bool> accepts_draft(double uniform, double draft, double target) {
  if (target > 0 && std::abs(uniform * draft - target) <= 4 * fp32_roundoff * target) return {};
  return uniform * draft < target;
}

std::optional<DrawnToken> draw_token(std::span<const double> weights, double uniform) {
  std::vector<double> sums(weights.size());
  std::partial_sum(weights.begin(), weights.end(), sums.begin());
  const double total = sums.back();
  if (total <= 0) return {};
  const auto first_above = [&](double share) {
    return std::min(std::ranges::upper_bound(sums, share * total), sums.end() - 1) - sums.begin();
  };
  // Both the running sum and the total are rounded, each in proportion to itself.
  const double error = 2 * mass_error(std::ssize(weights)) * uniform;
  return DrawnToken{first_above(uniform), first_above(uniform - error),
                    first_above(uniform + error)};
}

}  // namespace kvgate::ref
