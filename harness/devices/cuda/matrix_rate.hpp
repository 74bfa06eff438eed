#pragma once

#include <memory>
#include <optional>

#include "harness/devices/soaker.hpp"

namespace kvgate::harness::cuda {

// FLOP/s of cuBLAS on a large BF16 product of random data; nothing if cuBLAS is not installed.
std::optional<double> measure_matrix_rate();
// The same for E4M3, through cuBLASLt.
std::optional<double> measure_fp8_matrix_rate();
// The BF16 product, again and again. Throws CannotRun if cuBLAS is not installed.
std::unique_ptr<PowerLoad> make_power_load();

}  // namespace kvgate::harness::cuda
