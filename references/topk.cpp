#include "references/topk.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <vector>

namespace kvgate::ref {

std::uint32_t rank_of(float score) {
  if (std::isnan(score)) return 0;
  constexpr std::uint32_t zero = 1U << 31;
  const auto magnitude = std::bit_cast<std::uint32_t>(std::abs(score));
  return score < 0 ? zero - magnitude : zero + magnitude;
}

Cut top_k(std::span<const float> scores, Index k) {
  const Index count = std::min(k, std::ssize(scores));
  if (count == 0) return {};
  std::vector<std::uint32_t> ranks(scores.size());
  std::ranges::transform(scores, ranks.begin(), rank_of);
  const auto last = ranks.begin() + (count - 1);
  std::ranges::nth_element(ranks, last, std::greater());
  return {count, *last,
          std::count_if(ranks.begin(), last, [&](auto rank) { return rank > *last; })};
}

}  // namespace kvgate::ref
