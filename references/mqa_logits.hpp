// The indexer's logits for one query token, with a bound on a kernel's error.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "references/arithmetic.hpp"

namespace kvgate::ref {

struct MqaLogits {
  std::vector<double> q;        // Head by head.
  std::vector<double> weights;  // One per head.
  // Writes a key's stored values and returns its scale.
  std::function<double(Index key, std::span<double> row)> load_key;
  bool exact = false;  // Every product and sum is a small integer, which no kernel rounds.
};

struct LogitsRun {
  std::vector<double> logits;
  std::vector<double> bound;
};

// The logits of `count` keys, from `first` on.
LogitsRun mqa_logits(const MqaLogits& query, Index first, Index count,
                     const Arithmetic& arithmetic);

}  // namespace kvgate::ref
