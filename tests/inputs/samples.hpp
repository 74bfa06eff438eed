// What the tests of users' files share.
#pragma once

#include <cstdlib>

#include "harness/cases/operator.hpp"
#include "harness/suites/inputs/workload.hpp"
#include "tests/suites/files.hpp"

namespace kvgate::harness {

// A folder of other people's files, which docs/inputs.md lists; empty if there is none.
inline Path samples() {
  const char* folder = std::getenv("KVGATE_SAMPLES");
  return folder == nullptr ? "" : folder;
}
constexpr auto no_samples = "KVGATE_SAMPLES is not set";

inline std::vector<std::string> ids_of(const std::vector<Layer>& layers) {
  std::vector<std::string> ids;
  for (const auto& layer : layers) {
    Case c(Operators::find(layer.op));
    for (const auto& [axis, value] : layer.axes) c = c.with(axis, value);
    ids.push_back(c.id());
  }
  return ids;
}

}  // namespace kvgate::harness
