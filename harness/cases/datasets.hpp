// The figures in datasets/: shapes of real models, and lengths of real requests.
#pragma once

#include <string>
#include <vector>

#include "harness/core/integers.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {

std::vector<std::string> trace_names();
// Evenly spaced, from the shortest request to the longest.
const std::vector<Index>& trace_quantiles(const std::string& trace);

struct ModelShape {
  std::string model;
  Pairs axes;
};

// Every layer shape, of any model, that uses this operator.
std::vector<ModelShape> model_shapes(const std::string& op);

}  // namespace kvgate::harness
