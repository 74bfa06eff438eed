#pragma once

#include "harness/core/finding.hpp"

namespace kvgate::harness {

// "version", "commit" (empty outside git) and "compiler".
Facts build_facts();

}  // namespace kvgate::harness
