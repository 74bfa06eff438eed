#include "references/page_scores.hpp"

#include <algorithm>
#include <limits>

#include "references/products.hpp"

namespace kvgate::ref {

std::vector<std::vector<Interval>> page_scores(const PageScoring& scoring,
                                               const Arithmetic& arithmetic) {
  constexpr double lowest = -std::numeric_limits<double>::infinity();
  const Index dim = std::ssize(scoring.q) / scoring.heads;
  const Index pages = (scoring.keys + scoring.page_size - 1) / scoring.page_size;
  const Matrix q = Eigen::Map<const Matrix>(scoring.q.data(), dim, scoring.heads);
  const Matrix abs_q = q.cwiseAbs();
  // A kernel may scale its scores, and then two that differ in their last bits may tie.
  const double error = scoring.exact ? 0 : arithmetic.dot_error(dim) + 0x1p-23;
  std::vector scores(scoring.heads, std::vector(pages, Interval{lowest, lowest}));
  Matrix k = Matrix::Zero(dim, block_keys);
  Matrix dots(scoring.heads, block_keys);
  Matrix masses(scoring.heads, block_keys);
  for (Index first = 0; first < scoring.keys; first += block_keys) {
    const Index count = std::min(block_keys, scoring.keys - first);
    for (Index j = 0; j < count; ++j) scoring.load_key(first + j, column(k, j));
    set_dots(dots, q, k);
    k = k.cwiseAbs();
    set_dots(masses, abs_q, k);
    for (Index j = 0; j < count; ++j) {
      for (Index head = 0; head < scoring.heads; ++head) {
        auto& [low, high] = scores[head][(first + j) / scoring.page_size];
        low = std::max(low, dots(head, j) - error * masses(head, j));
        high = std::max(high, dots(head, j) + error * masses(head, j));
      }
    }
  }
  return scores;
}

}  // namespace kvgate::ref
