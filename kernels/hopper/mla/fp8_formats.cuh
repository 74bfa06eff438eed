// The two FP8 caches: where their keys lie in a tile, and how they become wgmma's register operand.
#pragma once

#include "hopper/common/convert.cuh"
#include "hopper/mla/pipeline.cuh"

namespace kvgate::kernels::hopper::mla {

// Neighbouring keys lie in runs of 8, so that one copy can bring them. Runs are an odd number of
// chunks apart, and 8 neighbouring rows of a product take a key from each, so that ldmatrix meets
// no bank twice.
template <int kBytes>
struct KeyRuns {
  static constexpr int kKeyBytes = kBytes;
  static constexpr int kRunBytes = kGroupRows * kKeyBytes + kChunkBytes;
  static constexpr int kTileBytes = kTileKeys / kGroupRows * kRunBytes;

  static __device__ int key_of(uint32_t row) {
    return static_cast<int>(row % kGroupRows * kGroupRows + row / kGroupRows);
  }
  static __device__ uint32_t key_offset(uint32_t key) {
    return key / kGroupRows * kRunBytes + key % kGroupRows * kKeyBytes;
  }
  static __device__ uint32_t row_offset(uint32_t row) {
    return row % kGroupRows * kRunBytes + row / kGroupRows * kKeyBytes;
  }
};

// 576 codes under one scale. They become FP16, which takes one instruction a pair.
struct PlainFp8 : KeyRuns<576> {
  using Operand = __half;
  static constexpr bool kScaled = false;
  static constexpr float kShortfall = 1.0f;

  // Bytes 0 and 1, then 2 and 3.
  static __device__ uint2 widen(uint32_t codes) { return widen_e4m3<__half>(codes); }
  // Bytes 0 and 2, then 1 and 3.
  static __device__ uint2 widen_across(uint32_t codes) {
    return widen(__byte_perm(codes, 0, 0x3120));
  }
};

// 512 codes, a scale for each 128, and 64 BF16 values. Scaled codes need BF16's range, which they
// reach by moving bits. That leaves them 2^120 too small; a factor on the scales makes up most of
// it, and leaves room against overflow.
struct ScaledFp8 : KeyRuns<656> {
  using Operand = __nv_bfloat16;
  static constexpr bool kScaled = true;
  static constexpr float kScaleBoost = 0x1p96f;
  static constexpr float kShortfall = 0x1p120f / kScaleBoost;

  static __device__ uint2 widen(uint32_t codes) { return {pair<0, 1>(codes), pair<2, 3>(codes)}; }
  static __device__ uint2 widen_across(uint32_t codes) {
    return {pair<0, 2>(codes), pair<1, 3>(codes)};
  }

 private:
  // The two NaN codes become +-480.
  template <int kLow, int kHigh>
  static __device__ uint32_t pair(uint32_t codes) {
    // Extend each byte's sign over 16 bits; after the shift, one copy of it is in the sign's place.
    constexpr int kSelector = (kLow * 0x11 + 0x80) | (kHigh * 0x11 + 0x80) << 8;
    uint32_t wide;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(wide) : "r"(codes), "n"(kSelector));
    return wide << 4 & 0x87f087f0;
  }
};

}  // namespace kvgate::kernels::hopper::mla
