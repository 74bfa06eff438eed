// The library's options. Every kernel takes them all, so that one can be given with any suite.
#pragma once

#include <string>

#include "attention/declaration.hpp"
#include "kvgate/kernel.hpp"

namespace kvgate::kernels::hopper {

struct Options {
  explicit Options(const Setup& setup) : shares_prefix(attention::shares_prefix(setup)) {
    const std::string schedule = setup.option("schedule", "persistent");
    if (schedule != "persistent" && schedule != "grid") {
      throw Refusal("schedule", "expected persistent or grid, got " + schedule);
    }
    persistent = schedule == "persistent";
  }

  bool shares_prefix;  // For paged_attention.
  bool persistent;     // For MLA.
};

}  // namespace kvgate::kernels::hopper
