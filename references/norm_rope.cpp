#include "references/norm_rope.hpp"

#include <cmath>

#include "references/products.hpp"

namespace kvgate::ref {

Rotated norm_rope(std::span<const double> x, const NormRope& how) {
  const Index dim = std::ssize(x);
  const double u = unit_roundoff(how.steps);
  const double underflow = underflow_error(how.steps);
  Eigen::ArrayXd y = Eigen::Map<const Eigen::ArrayXd>(x.data(), dim);
  Eigen::ArrayXd error = Eigen::ArrayXd::Zero(dim);
  if (!how.weight.empty()) {
    const Eigen::Map<const Eigen::ArrayXd> weight(how.weight.data(), dim);
    y *= weight / std::sqrt(y.square().mean() + how.eps);
    // Half the error of an FP32 sum in any order, an approximate root, and two roundings.
    const double share = 0x1p-25 * static_cast<double>(dim) + 0x1p-21 + u * (2 + u);
    error = share * y.abs() + underflow * (1 + weight.abs());
  }
  Rotated rotated{{y.begin(), y.end()}, {error.begin(), error.end()}};
  const Index half = std::ssize(how.cos_sin) / 2;
  for (Index pair = 0; pair < half; ++pair) {
    const Index first = how.neighbour_pairs ? 2 * pair : pair;
    const Index second = first + (how.neighbour_pairs ? 1 : half);
    const double cosine = how.cos_sin[pair];
    const auto turn = [&](Index own, Index other, double sine) {
      const double products = std::abs(y[own] * cosine) + std::abs(y[other] * sine);
      const double inherited = error[own] * std::abs(cosine) + error[other] * std::abs(sine);
      rotated.values[own] = y[own] * cosine + y[other] * sine;
      rotated.bounds[own] = (1 + u) * inherited + (u + 0x1p-23) * products + 2 * underflow;
    };
    turn(first, second, -how.cos_sin[half + pair]);
    turn(second, first, how.cos_sin[half + pair]);
  }
  return rotated;
}

}  // namespace kvgate::ref
