// The score of each page for one query token: its highest dot product with a key of that page.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "references/arithmetic.hpp"
#include "references/quantise.hpp"

namespace kvgate::ref {

struct PageScoring {
  std::vector<double> q;  // Head by head.
  Index heads;
  Index keys;
  Index page_size;
  std::function<void(Index key, std::span<double> row)> load_key;
  bool exact = false;  // No kernel rounds a product or a sum.
};

// For each head and page, where a kernel's score may lie.
std::vector<std::vector<Interval>> page_scores(const PageScoring& scoring,
                                               const Arithmetic& arithmetic);

}  // namespace kvgate::ref
