#include "references/gain.hpp"

#include <Eigen/Core>
#include <Eigen/LU>
#include <vector>

namespace kvgate::ref {
namespace {

constexpr double rounding_gain = 0.008;
constexpr Index least_outputs = 4096;
constexpr Index least_rows = 8;

// One row's normal equations, scaled so that short rows, whose outputs are large, do not dominate.
struct Equations {
  Eigen::Matrix2d left = Eigen::Matrix2d::Zero();
  Eigen::Vector2d right = Eigen::Vector2d::Zero();
};

Equations equations_of(const GainRow& row) {
  Equations equations;
  equations.left << 1, row.ot / row.oo, row.ot / row.oo, row.tt / row.oo;
  equations.right << row.eo / row.oo, row.et / row.oo;
  return equations;
}

// Where the tilt is absent, or cannot be told from the output, the output alone is fitted.
Eigen::Matrix2d invert(const Eigen::Matrix2d& left) {
  if (left.determinant() > 1e-4 * left(0, 0) * left(0, 0)) return left.inverse();
  return Eigen::Vector2d(1 / left(0, 0), 0).asDiagonal();
}

}  // namespace

GainRow gain_row(std::span<const double> got, std::span<const double> expected,
                 std::span<const double> tilt) {
  GainRow row{.outputs = std::ssize(got)};
  for (std::size_t i = 0; i < got.size(); ++i) {
    const double o = expected[i];
    const double t = tilt.empty() ? 0 : tilt[i];
    const double e = got[i] - o;
    row = {row.oo + o * o, row.ot + o * t, row.tt + t * t,
           row.eo + e * o, row.et + e * t, row.outputs};
  }
  return row;
}

std::optional<GainFit> fit_gain(std::span<const GainRow> rows) {
  std::vector<Equations> each;
  Equations all;
  Index outputs = 0;
  for (const GainRow& row : rows) {
    if (row.oo == 0) continue;
    each.push_back(equations_of(row));
    all.left += each.back().left;
    all.right += each.back().right;
    outputs += row.outputs;
  }
  if (outputs < least_outputs || std::ssize(each) < least_rows) return std::nullopt;
  const Eigen::Matrix2d inverse = invert(all.left);
  const Eigen::Vector2d gain = inverse * all.right;

  // One rounded probability moves a whole row, so rows, not outputs, are the independent samples.
  Eigen::Vector2d variance = Eigen::Vector2d::Zero();
  for (const auto& row : each) variance += (inverse * (row.right - row.left * gain)).cwiseAbs2();
  // A variance taken from few rows is itself uncertain.
  const double deviations = 3 + 32 / static_cast<double>(each.size());
  const Eigen::Vector2d limit = rounding_gain + deviations * variance.array().sqrt();
  return GainFit{{gain[0], limit[0]}, {gain[1], limit[1]}};
}

}  // namespace kvgate::ref
