#include "references/inexact.hpp"

#include <algorithm>
#include <cmath>

namespace kvgate::ref {
namespace {

Inexact after_rounding(Inexact x) {
  return {x.value, x.error + fp32_roundoff * x.most() + fp32_least};
}

// Relative. The GPU rounds x * log2(e), and its exp2 is within 2 ulps.
double exponential_error(Inexact x) { return (6 + 3 * x.most()) * fp32_roundoff; }

// A rising function of x, with as much error as x's own causes.
template <class Function>
Inexact carried_through(Inexact x, Function function) {
  const double value = function(x.value);
  return {value,
          std::max(function(x.value + x.error) - value, value - function(x.value - x.error))};
}

double exact_sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace

Inexact operator+(Inexact a, Inexact b) {
  return after_rounding({a.value + b.value, a.error + b.error});
}

Inexact operator*(Inexact a, Inexact b) {
  return after_rounding({a.value * b.value, a.error * b.most() + std::abs(a.value) * b.error});
}

Inexact exponential(Inexact x) {
  const Inexact y = carried_through(x, [](double at) { return std::exp(at); });
  return {y.value, y.error + exponential_error(x) * y.most() + fp32_least};
}

// The last term is for the form (1 + tanh(x / 2)) / 2.
Inexact sigmoid(Inexact x) {
  const Inexact y = carried_through(x, exact_sigmoid);
  const double relative = (1 - y.value + y.error) * exponential_error(x) + 6 * fp32_roundoff;
  return {y.value, y.error + relative * y.most() + 2 * fp32_roundoff};
}

// The GPU's log is within 2^-21.4 near 1, and within 3 ulps elsewhere. Taking x itself above 20
// costs less than either.
Inexact softplus(Inexact x) {
  const Inexact y = carried_through(
      x, [](double at) { return std::max(at, 0.0) + std::log1p(std::exp(-std::abs(at))); });
  return {y.value, y.error + exact_sigmoid(x.value + x.error) * exponential_error(x) +
                       (8 + 6 * y.most()) * fp32_roundoff};
}

Inexact stored(Inexact x, Format format) {
  if (format == Format::fp32) return x;
  return {x.value, x.error + unit_roundoff(format) * x.most() + underflow_error(format)};
}

}  // namespace kvgate::ref
