// A number that a kernel computes in FP32, with a bound on its error. The functions allow for the
// GPU's approximate exp, log and division.
#pragma once

#include "references/formats.hpp"

namespace kvgate::ref {

constexpr double fp32_roundoff = 0x1p-24;
// A smaller result may be flushed to zero.
constexpr double fp32_least = 0x1p-126;

struct Inexact {
  double value = 0;
  double error = 0;

  // The largest magnitude that the kernel may hold.
  double most() const { return (value < 0 ? -value : value) + error; }
};

Inexact operator+(Inexact a, Inexact b);
Inexact operator*(Inexact a, Inexact b);
inline Inexact operator-(Inexact a) { return {-a.value, a.error}; }

Inexact exponential(Inexact x);
Inexact sigmoid(Inexact x);
// As log(1 + exp(x)), whose error near 0 is absolute.
Inexact softplus(Inexact x);
inline Inexact silu(Inexact x) { return x * sigmoid(x); }
// Rounded to the nearest value of that format.
Inexact stored(Inexact x, Format format);

// Of a sum of this many products in any order, relative to the sum of their magnitudes.
inline double summing_error(Index terms) { return static_cast<double>(terms + 2) * fp32_roundoff; }

}  // namespace kvgate::ref
