#pragma once

#include <optional>

#include "harness/core/finding.hpp"

namespace kvgate::harness {

// What a check that passed has to tell.
struct Notes {
  std::optional<double> bound_share = {};
  Facts facts = {};
  std::map<std::string, std::string> declaration = {};  // What `query` changed.
};

}  // namespace kvgate::harness
