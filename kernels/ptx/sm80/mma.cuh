// Warp-level matrix instructions. In a fragment, lane l holds row l / 4 (and that plus 8), and
// columns 2 (l % 4) and the next (and those plus 8).
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace kvgate::kernels {

// Four 8x8 matrices of 16-bit elements. Lane l gives the address of row l % 8 of matrix l / 8.
__device__ inline uint4 load_matrices(uint32_t row_address) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(row_address)
               : "memory");
  return m;
}
__device__ inline uint4 load_matrices_transposed(uint32_t row_address) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(row_address)
               : "memory");
  return m;
}

// Transposes one 8x8 matrix of 16-bit elements across the warp.
__device__ inline uint32_t transpose_matrix(uint32_t matrix) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix));
  return matrix;
}

// sum (16x8, FP32) += a (16x16) * b (16x8), where Element is __half or __nv_bfloat16.
template <class Element>
__device__ void mma_16x8x16(float* sum, uint4 a, uint2 b) {
#define KVGATE_MMA(type)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
  if constexpr (std::is_same_v<Element, __half>) {
    KVGATE_MMA("f16");
  } else {
    KVGATE_MMA("bf16");
  }
#undef KVGATE_MMA
}

}  // namespace kvgate::kernels
