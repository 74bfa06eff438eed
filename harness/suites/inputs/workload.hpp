// What a user serves. A suite takes its shapes and lengths from this in place of its own.
#pragma once

#include <string>
#include <vector>

#include "harness/core/integers.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {

// The axes that a layer fixes. The layers of one operator all give the same axes.
struct Layer {
  std::string op;
  Pairs axes;
  bool operator==(const Layer&) const = default;
};

struct Workload {
  std::vector<Layer> layers = {};   // None keeps the suite's operators and shapes.
  Index context = 0;                // The model's longest request, or 0.
  std::vector<Pairs> batches = {};  // Of `batch`, `len` and `prefix`. None keeps the suite's.
  bool timed = false;               // It is to be timed rather than checked.

  // The suite for it, if none is named.
  std::string usual_suite() const { return timed ? "serving-speed" : "serving"; }
  bool empty() const { return layers.empty() && batches.empty(); }
};

// A `len` axis that gives these lengths.
std::string len_of(const std::vector<Index>& lengths);

// Throws BadInput if the operator does not have such a shape. Its values are then canonical.
Layer make_layer(const std::string& op, Pairs axes);

// To six digits, or "auto" if that is `usual`.
std::string scale_text(double scale, double usual);
constexpr double usual_mla_scale = 0.135234;

}  // namespace kvgate::harness
