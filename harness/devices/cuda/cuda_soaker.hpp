#pragma once

#include <memory>

#include "harness/devices/soaker.hpp"

namespace kvgate::harness::cuda {

// For the current GPU.
std::unique_ptr<Soaker> make_soaker();

}  // namespace kvgate::harness::cuda
