// Describes a tensor to the copy engine (TMA).
#pragma once

#include <cuda.h>

#include <cstdint>
#include <initializer_list>

namespace kvgate::kernels::hopper {

struct MapAxis {
  std::int64_t size;
  std::int64_t stride_bytes;  // A multiple of 16, but for the innermost axis.
  int box;                    // How much of this axis one copy takes: at most 256.
};

// `axes` are innermost first; the first one's stride is the element size, 1, 2 or 4 bytes.
// It costs about a microsecond and touches no device.
CUtensorMap make_tensor_map(const void* data, std::initializer_list<MapAxis> axes,
                            CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_128B);

}  // namespace kvgate::kernels::hopper
