#include "references/student.hpp"

#include <cmath>
#include <unsupported/Eigen/SpecialFunctions>

namespace kvgate::ref {

double student_t(double share, double freedom) {
  // The two tails are the incomplete beta function of freedom / (freedom + t^2).
  double low = 0;
  double high = 1;
  for (int halving = 0; halving < 60; ++halving) {
    const double x = (low + high) / 2;
    (Eigen::numext::betainc(freedom / 2, 0.5, x) < 1 - share ? low : high) = x;
  }
  return std::sqrt(freedom * (1 - high) / high);
}

}  // namespace kvgate::ref
