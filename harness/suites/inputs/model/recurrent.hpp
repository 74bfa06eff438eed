// The operators that check a layer with a recurrent state.
#pragma once

#include "harness/core/json_fwd.hpp"
#include "harness/suites/inputs/workload.hpp"

namespace kvgate::harness {

// Its state's update, and the convolution before that. Throws BadInput for sizes that they lack.
std::vector<Layer> recurrent_layers(const Json& shape);

}  // namespace kvgate::harness
