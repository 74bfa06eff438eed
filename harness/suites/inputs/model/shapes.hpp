// One layer's operator and shape, as `kvgate list layers --json` gives them.
#pragma once

#include "harness/core/json.hpp"
#include "harness/suites/inputs/model/layout.hpp"

namespace kvgate::harness {

// On one of `ranks` tensor-parallel ranks. Throws BadInput with the field.
Json shape_of_layer(const Config& config, Index layer, const Mixing& mixing, Index ranks);

}  // namespace kvgate::harness
