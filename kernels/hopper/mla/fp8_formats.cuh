// The two FP8 caches: where their keys lie in a tile, and how they become wgmma's register operand.
#pragma once

#include "hopper/mla/pipeline.cuh"
#include "ptx/sm90/convert.cuh"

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

// Keys become FP16, which takes one instruction a pair. Values become the type `Value`, and may
// then be too small by `kShortfall`.

// 576 codes under one scale.
struct PlainFp8 : KeyRuns<576> {
  using Value = __half;
  static constexpr bool kScaled = false;
  static constexpr float kShortfall = 1.0f;

  // Bytes 0 and 2, then 1 and 3.
  static __device__ uint2 widen_values(uint32_t codes) {
    return widen_e4m3<__half>(__byte_perm(codes, 0, 0x3120));
  }
};

// 512 codes, a scale for each 128, and 64 BF16 values. Scaled values need BF16's range, which they
// reach by moving bits. That leaves them 2^120 too small; a factor on the scales makes up most of
// it, and leaves room against overflow.
struct ScaledFp8 : KeyRuns<656> {
  using Value = __nv_bfloat16;
  static constexpr bool kScaled = true;
  static constexpr int kScaleColumns = 128;
  static constexpr int kRopeAt = mla_latent_dim + kChunkBytes;
  static constexpr float kScaleBoost = 0x1p96f;
  static constexpr float kShortfall = 0x1p120f / kScaleBoost;

  static __device__ uint2 widen_values(uint32_t codes) {
    return {pair<0, 2>(codes), pair<1, 3>(codes)};
  }

  // The summers' table follows the keys. It holds BF16 scales, in the order that gives a lane its
  // own in one load.
  static __device__ uint32_t table_entry(uint32_t tile, int scale, int row) {
    return tile + kTileBytes + 2 * (scale * kTileKeys + row % 8 / 2 * 16 + row / 8 * 2 + row % 2);
  }

 private:
  template <int kLow, int kHigh>
  static __device__ uint32_t pair(uint32_t codes) {
    // After the shift, one copy of each byte's sign is in the sign's place.
    return extend_bytes<kLow, kHigh>(codes) << 4 & 0x87f087f0;
  }
};

// The even and the odd words of a fragment have a factor each.
template <class Element>
__device__ uint4 times(uint4 pairs, uint32_t even, uint32_t odd) {
  return {multiply_pairs<Element>(pairs.x, even), multiply_pairs<Element>(pairs.y, odd),
          multiply_pairs<Element>(pairs.z, even), multiply_pairs<Element>(pairs.w, odd)};
}

// The scales of a scorer thread's two keys.
template <class Format>
struct KeyScales {
  __device__ explicit KeyScales(uint32_t /*tile*/) {}
  __device__ uint4 apply(uint4 fragment, int /*step*/) const { return fragment; }

  float2 undo{1.0f, 1.0f};
};

// Each key is taken as a whole into FP16's range, by the power of two that puts its largest scale
// just under 128.
template <>
struct KeyScales<ScaledFp8> {
  // Also fills the summers' table.
  __device__ explicit KeyScales(uint32_t tile) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int row = warp_in_group() * 16 + r * 8 + lane_index() / 4;
      const uint32_t address = tile + ScaledFp8::row_offset(row) + mla_latent_dim;
      const uint4 bits = load_shared(address);
      const float scales[] = {__uint_as_float(bits.x), __uint_as_float(bits.y),
                              __uint_as_float(bits.z), __uint_as_float(bits.w)};
      float largest = kLeastScale;
#pragma unroll
      for (const float scale : scales) largest = fmaxf(largest, fabsf(scale));
      const uint32_t down = (__float_as_uint(largest) & 0x7f800000) - (6 << 23);
      const float up = __uint_as_float(0x7f000000 - down);
      (r == 0 ? undo.x : undo.y) = __uint_as_float(down);
      rope[r] = pack_pair<__nv_bfloat16>(up, up);
#pragma unroll
      for (int i = 0; i < 4; ++i) latent[r][i] = pack_pair<__half>(scales[i] * up, scales[i] * up);

      const int i = lane_index() % 4;
      const float own = load_shared_float(address + 4 * i);
      store_shared(
          ScaledFp8::table_entry(tile, i, row),
          static_cast<uint16_t>(pack_pair<__nv_bfloat16>(own * ScaledFp8::kScaleBoost, 0)));
    }
  }
  __device__ uint4 apply(uint4 fragment, int step) const {
    const int i = step * 16 / ScaledFp8::kScaleColumns;
    return times<__half>(fragment, latent[0][i], latent[1][i]);
  }

  static constexpr float kLeastScale = 0x1p-32f;  // Or the RoPE part could overflow.

  uint32_t latent[2][4];
  uint32_t rope[2];
  float2 undo;
};

}  // namespace kvgate::kernels::hopper::mla
