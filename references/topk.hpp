// What every right answer of top-k has in common, whichever way it breaks ties.
#pragma once

#include <cstdint>
#include <span>

#include "references/formats.hpp"

namespace kvgate::ref {

// Rises with the score. The two zeros tie, and so do all NaNs, below every number.
std::uint32_t rank_of(float score);

// A right answer has `count` distinct positions, none ranked below `rank`, and `above` above it.
struct Cut {
  Index count = 0;
  std::uint32_t rank = 0;
  Index above = 0;
};

Cut top_k(std::span<const float> scores, Index k);

}  // namespace kvgate::ref
