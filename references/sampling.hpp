// What an FP32 kernel may make of a row of scores: the tokens that it keeps, and the one it draws.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "references/formats.hpp"

namespace kvgate::ref {

// Of an FP32 sum over a row, relative to the sum. No term may pass through over 2,048 additions.
double mass_error(Index vocabulary);

// Of the tokens that tie with the last one kept: all, those of the lowest indices, or any.
enum class Ties { all, first, any };

struct TokenFilter {
  bool logits = true;  // Or else probabilities.
  std::optional<Index> top_k = {};
  std::optional<double> top_p = {};
  std::optional<double> min_p = {};
  Ties ties = Ties::all;
  bool whole_mass = false;  // top_p is a share of the whole row, not of what the others leave.
};

// A right kernel keeps from `least` to `most` tokens, from the front of `order`.
struct KeptTokens {
  std::vector<Index> order;  // Of the possible tokens, by falling score and then by rising index.
  Index least = 0;
  Index most = 0;
};

KeptTokens filter_tokens(std::span<const double> scores, const TokenFilter& filter);

// Whether u * q < p. Nothing if FP32 may find either.
std::optional<bool> accepts_draft(double uniform, double draft, double target);

// A draw is the first token whose running sum exceeds uniform * total. A right kernel gives one
// from `first` to `last` whose weight is not 0.
struct DrawnToken {
  Index exact, first, last;
};

// Nothing if all weights are 0.
std::optional<DrawnToken> draw_token(std::span<const double> weights, double uniform);

}  // namespace kvgate::ref
