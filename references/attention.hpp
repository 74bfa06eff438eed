// Softmax attention of a few queries over one list of keys, with a bound on a kernel's error.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <vector>

#include "references/arithmetic.hpp"

namespace kvgate::ref {

constexpr double infinity = std::numeric_limits<double>::infinity();
// No kernel cuts a row into more parts than this.
constexpr Index most_splits = 256;

struct Query {
  std::vector<double> q;
  Index position = 0;  // It sees the keys up to this one; none if that is negative.
  double slope = 0;
  double sink = -infinity;
  // In place of the causal rule, which of the last tree.size() keys it sees.
  std::vector<std::uint8_t> tree = {};
};

// How far back a query sees: through a window of its last keys, or to the start of its chunk.
struct Horizon {
  Index window = 0;  // 0 is none, for each.
  Index chunk = 0;

  Index first_key(Index position) const {
    if (position <= 0) return 0;
    return std::max(window > 0 ? position - window + 1 : 0,
                    chunk > 0 ? position / chunk * chunk : 0);
  }
  // How many of a request's last keys its newest `tokens` queries read.
  Index reach(Index length, Index tokens) const {
    return tokens == 0 ? 0 : length - first_key(length - tokens);
  }
};

struct Attention {
  // Writes the real values of one key. Several threads may call it at once.
  using Load = std::function<void(Index key, std::span<double> row)>;

  std::vector<Query> queries;
  Index keys = 0;
  Index v_dim = 0;
  Load load_key;  // Never asked for a key that is behind every query's horizon.
  Load load_value;
  double scale = 1;
  double softcap = 0;  // 0 is none.
  Horizon horizon = {};
  bool census = false;  // Scores are 0 and sums of values exact, so the census bound holds.
  Index jumps =
      0;  // Keys that do not follow the one before them, so that their steps do not cancel.

  Index first_key(const Query& query) const { return horizon.first_key(query.position); }
  bool sees(const Query& query, Index key) const;
};

struct AttentionRow {
  std::vector<double> out;
  std::vector<double> bound;
  std::vector<double> tilt;    // The derivative of `out` by the logarithm of the scale.
  double bound_per_split = 0;  // To be added to `bound` for each split of the row.
  double lse = -infinity;
  double lse_bound = 0;
  double denominator = -infinity;  // The LSE with the sink, whatever the kernel declares.
  Index keys = 0;                  // How many the query sees.
  // Rounding errors spread over so many keys that they average out, as the gain test assumes.
  bool diffuse = false;
};

// One row per query. Within an OpenMP parallel region, idle threads help with a long list of keys.
std::vector<AttentionRow> attend(const Attention& attention, const Arithmetic& arithmetic);

// Those of the first query, from key `first` to the last that it may see.
struct Probabilities {
  Index first;
  std::vector<double> p;
};
Probabilities probabilities(const Attention& attention, const Arithmetic& arithmetic);

}  // namespace kvgate::ref
