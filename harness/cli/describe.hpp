// Operators and cache formats as JSON, for `kvgate list`. The manual's tables are made from it.
#pragma once

#include "harness/cases/description.hpp"
#include "harness/core/json_fwd.hpp"
#include "harness/tensors/cache_formats.hpp"

namespace kvgate::harness {

Json as_json(const Axis& axis);
Json as_json(const Description& description);
Json as_json(const CacheFormat& format);

}  // namespace kvgate::harness
