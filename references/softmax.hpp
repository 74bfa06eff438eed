// The softmax of one query, and how far a kernel's may be from it. docs/oracle.md has the symbols.
#pragma once

#include <span>

#include "references/attention.hpp"

namespace kvgate::ref {

// One entry per key, from key `first` on. The softmax turns products into weights in place.
struct KeyWeights {
  Index first;
  std::span<double> p;      // In: q.k. Out: the probability.
  std::span<double> error;  // In: sum |q k|. Out: the weight of |v| in the bound.
  std::span<double> tilt;   // Out: the probability's derivative by the logarithm of the scale.
};

struct Softmax {
  Index keys = 0;
  double lse = -infinity;
  double lse_bound = 0;
  double denominator = -infinity;
  double shift = 0;       // X, over the standard deviation of v.
  double normaliser = 0;  // W / (1 - W): the weight of |out| in the bound.
  bool diffuse = false;
};

Softmax softmax(const Attention& attention, const Query& query, const Arithmetic& arithmetic,
                const KeyWeights& weights);

}  // namespace kvgate::ref
