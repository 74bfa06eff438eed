#pragma once

#include "ptx/sm80/mma.cuh"

namespace kvgate::kernels {

// Two matrix instructions side by side: x and y of `b` go with the first four sums, z and w with
// the other four.
template <class Element>
__device__ void mma_16x16x16(float* sums, uint4 a, uint4 b) {
  mma_16x8x16<Element>(sums, a, {b.x, b.y});
  mma_16x8x16<Element>(sums + 4, a, {b.z, b.w});
}

}  // namespace kvgate::kernels
