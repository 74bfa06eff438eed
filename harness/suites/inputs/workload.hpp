// What a user serves. A suite takes its shapes and lengths from this in place of its own.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/lengths.hpp"
#include "harness/core/integers.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {

// The axes that a layer fixes. The layers of one operator all give the same axes.
struct Layer {
  std::string op;
  Pairs axes;
  bool operator==(const Layer&) const = default;
};

// The layers of a model that have one operator and one shape.
struct LayerKind {
  Index count;                     // 0 if the config does not say.
  std::string text;                // The operator and the shape.
  std::string json;                // The same, with the count.
  std::vector<Layer> layers = {};  // By which kvgate checks it.
  std::string why_uncovered = {};  // If there are none.
};

struct Workload {
  std::vector<Layer> layers = {};   // None keeps the suite's operators and shapes.
  Index context = 0;                // The model's longest request, or 0.
  std::vector<Pairs> batches = {};  // Of `batch`, `len` and `prefix`. None keeps the suite's.
  std::vector<LayerKind> kinds = {};
  std::vector<std::string> unread = {};  // Settings by which the layers may be other than those.
  bool timed = false;                    // It is to be timed rather than checked.

  // The suite for it, if none is named.
  std::string usual_suite() const { return timed ? "serving-speed" : "serving"; }
  bool empty() const { return layers.empty() && batches.empty() && kinds.empty(); }
};

// Throws BadInput if the operator does not have such a shape. Its values are then canonical.
Layer make_layer(const std::string& op, Pairs axes);

// To six digits, or "auto" if that is `usual`.
std::string scale_text(double scale, double usual);
constexpr double usual_mla_scale = 0.135234;

}  // namespace kvgate::harness
