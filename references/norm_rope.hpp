// RMSNorm and RoPE of one head, with a bound on a kernel's error before its last rounding.
#pragma once

#include <span>
#include <vector>

#include "references/formats.hpp"

namespace kvgate::ref {

struct NormRope {
  std::vector<double> weight;  // With any offset; empty without a norm.
  double eps = 0;
  std::vector<double> cos_sin;
  bool neighbour_pairs = false;  // Otherwise a pair's values are half of cos_sin's size apart.
  Format steps = Format::fp32;   // To which each step's result may be rounded.
};

struct Rotated {
  std::vector<double> values;
  std::vector<double> bounds;
};

Rotated norm_rope(std::span<const double> x, const NormRope& how);

}  // namespace kvgate::ref
