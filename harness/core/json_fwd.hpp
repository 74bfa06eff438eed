#pragma once

#include <nlohmann/json_fwd.hpp>

namespace kvgate::harness {

// Keeps keys in the order written.
using Json = nlohmann::ordered_json;

}  // namespace kvgate::harness
