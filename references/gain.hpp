// The gain test: a small error that is the same share of every output stands out from rounding.
#pragma once

#include <optional>
#include <span>

#include "references/formats.hpp"

namespace kvgate::ref {

// Inner products over one row of the reference (o), its tilt (t) and a kernel's error (e).
struct GainRow {
  double oo = 0;
  double ot = 0;
  double tt = 0;
  double eo = 0;
  double et = 0;
  Index outputs = 0;
};

// `tilt` is empty where an operator has no softmax.
GainRow gain_row(std::span<const double> got, std::span<const double> expected,
                 std::span<const double> tilt = {});

struct Gain {
  double value = 0;
  double limit = 0;  // What rounding can explain, with the fit's own uncertainty.
};

// e = output * o + scale * t, by least squares.
struct GainFit {
  Gain output;
  Gain scale;
};

// Nothing if the rows are too few to tell.
std::optional<GainFit> fit_gain(std::span<const GainRow> rows);

}  // namespace kvgate::ref
