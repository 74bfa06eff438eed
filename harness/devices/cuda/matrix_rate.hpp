#pragma once

#include <optional>

namespace kvgate::harness::cuda {

// FLOP/s of cuBLAS on a large BF16 product of random data; nothing if cuBLAS is not installed.
std::optional<double> measure_matrix_rate();

}  // namespace kvgate::harness::cuda
