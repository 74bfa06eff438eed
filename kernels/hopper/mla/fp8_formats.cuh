// The FP8 caches: where their keys lie in a tile, and how they become wgmma's register operand.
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

  // It is its own inverse.
  static __device__ int key_of(uint32_t row) {
    return static_cast<int>(row % kGroupRows * kGroupRows + row / kGroupRows);
  }
  static __device__ uint32_t key_offset(uint32_t key) {
    return key / kGroupRows * kRunBytes + key % kGroupRows * kKeyBytes;
  }
  static __device__ uint32_t row_offset(uint32_t row) {
    return row % kGroupRows * kRunBytes + row / kGroupRows * kKeyBytes;
  }

  // What a lane of the scorer gives ldmatrix, for the first 32 bytes of its warp's 16 rows.
  static __device__ uint32_t scorer_row(uint32_t tile) {
    return tile + row_offset(warp_in_group() * 16 + lane_index() % 16) +
           lane_index() / 16 * kChunkBytes;
  }
};

// Keys become FP16, which takes one instruction a pair. Values become the type `Value`, and may
// then be too small by `kShortfall`.

// 576 codes under one scale.
struct PlainFp8 : KeyRuns<576> {
  using Value = __half;
  static constexpr int kScales = 0;  // Of a key.
  static constexpr int kFp8Blocks = kBlocks;
  static constexpr int kKeyBlocks = kBlocks;
  static constexpr int kWeightsAt = divide_up(kTileBytes, kBlockBytes) * kBlockBytes;
  static constexpr float kShortfall = 1.0f;
  // From here on, a key may hold a NaN among its values.
  static constexpr int kFirstUnsafeByte = 0;

  // Bytes 0 and 2, then 1 and 3.
  static __device__ uint2 widen_values(uint32_t codes) {
    return widen_e4m3<__half>(__byte_perm(codes, 0, 0x3120));
  }
};

// Blocks of codes with scales, and a last block of BF16. Scaled values need BF16's range, which
// they reach by moving bits. That leaves them 2^120 too small; a factor on the scales makes up most
// of it, and leaves room against overflow.
//
// The loader leaves the scales in two tables, one for each product.
template <int kBytes, int kCodeBlocks, int kScaleCount>
struct ScaledFp8 : KeyRuns<kBytes> {
  using Runs = KeyRuns<kBytes>;
  using Value = __nv_bfloat16;
  static constexpr int kScales = kScaleCount;
  static constexpr int kFp8Blocks = kCodeBlocks;
  static constexpr int kKeyBlocks = kFp8Blocks + 1;
  static constexpr int kScaleBlocks = kFp8Blocks / kScales;
  static constexpr int kRopeAt = kBytes - 2 * mla_rope_dim;
  static constexpr int kWeightsAt =
      divide_up(Runs::kTileBytes + 2 * kScales * kTileKeys, kBlockBytes) * kBlockBytes;
  static constexpr int kFirstUnsafeByte = kFp8Blocks < kLatentBlocks ? kRopeAt : kBytes;
  static constexpr float kScaleBoost = 0x1p96f;
  static constexpr float kShortfall = 0x1p120f / kScaleBoost;

  static __device__ uint2 widen_values(uint32_t codes) {
    return {pair<0, 2>(codes), pair<1, 3>(codes)};
  }

  // The summers' table follows the keys. It holds BF16 scales, in the order that gives a lane its
  // own in one load.
  static __device__ uint32_t value_scales(uint32_t tile, int scale, int row) {
    return tile + Runs::kTileBytes +
           2 * (scale * kTileKeys + row % 8 / 2 * 16 + row / 8 * 2 + row % 2);
  }

  // The scorer's lies where the weights will. Each key is taken as a whole into FP16's range, by
  // the power of two that puts its largest scale just under 128. Its entry has the scales times
  // that, in FP16, and in the last place the power itself, in BF16.
  static __device__ uint32_t key_scales(uint32_t tile, int row) {
    return tile + kWeightsAt + row * kChunkBytes;
  }

  static __device__ void fill_tables(uint32_t tile, int row, const float (&scales)[kScales]) {
    float largest = 0x1p-32f;  // Or the RoPE part could overflow.
#pragma unroll
    for (const float scale : scales) largest = fmaxf(largest, fabsf(scale));
    const uint32_t up = 0x7f000000U + (6 << 23) - (__float_as_uint(largest) & 0x7f800000);
    const auto raised = [&](int i) { return i < kScales ? scales[i] * __uint_as_float(up) : 0.0f; };
    const auto two = [&](int i) { return pack_pair<__half>(raised(i), raised(i + 1)); };
    store_shared(key_scales(tile, row), uint4{two(0), two(2), two(4), two(6) | up});
#pragma unroll
    for (int i = 0; i < kScales; ++i) {
      store_shared(value_scales(tile, i, row),
                   static_cast<uint16_t>(pack_pair<Value>(scales[i] * kScaleBoost, 0)));
    }
  }

 private:
  template <int kLow, int kHigh>
  static __device__ uint32_t pair(uint32_t codes) {
    // After the shift, one copy of each byte's sign is in the sign's place.
    return extend_bytes<kLow, kHigh>(codes) << 4 & 0x87f087f0;
  }
};

// 512 codes, an FP32 scale for each 128, and RoPE.
struct Packed656 : ScaledFp8<656, 8, 4> {
  using Stored = float4;

  // From a key's row to its scales.
  static __device__ int to_scales(int /*token*/, int /*page_size*/) { return mla_latent_dim; }
  static __device__ void fill_tables(uint32_t tile, int row, Stored stored) {
    ScaledFp8::fill_tables(tile, row, {stored.x, stored.y, stored.z, stored.w});
  }
};

// 448 codes and RoPE, which is a part of the value too. A power of two for each 64 codes lies at
// the page's end.
struct Packed584 : ScaledFp8<576, 7, 7> {
  using Stored = uint2;

  static __device__ int to_scales(int token, int page_size) {
    return (page_size - token) * kKeyBytes + token * static_cast<int>(sizeof(Stored));
  }
  static __device__ void fill_tables(uint32_t tile, int row, Stored stored) {
    float scales[kScales];
#pragma unroll
    for (int i = 0; i < kScales; ++i)
      scales[i] = __uint_as_float(((i < 4 ? stored.x : stored.y) >> i % 4 * 8 & 0xff) << 23);
    ScaledFp8::fill_tables(tile, row, scales);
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
class KeyScales {
 public:
  __device__ explicit KeyScales(uint32_t tile) {
    const uint32_t upper = Format::key_scales(tile, warp_in_group() * 16 + lane_index() / 4);
    entries_[0] = load_shared(upper);
    entries_[1] = load_shared(upper + 8 * kChunkBytes);
  }
  __device__ uint4 apply(uint4 fragment, int block) const {
    if (block == Format::kFp8Blocks) return times<__nv_bfloat16>(fragment, at(0, 7), at(1, 7));
    const int i = block / Format::kScaleBlocks;
    return times<__half>(fragment, at(0, i), at(1, i));
  }
  __device__ float2 undo() const {
    const auto of = [](uint4 entry) {
      return __uint_as_float(0x7f000000 - (entry.w & 0xffff0000));
    };
    return {of(entries_[0]), of(entries_[1])};
  }

 private:
  __device__ uint32_t at(int r, int i) const {
    const uint32_t words[] = {entries_[r].x, entries_[r].y, entries_[r].z, entries_[r].w};
    return twice(words[i / 2], i % 2);
  }

  uint4 entries_[2];
};

template <>
struct KeyScales<PlainFp8> {
  __device__ explicit KeyScales(uint32_t /*tile*/) {}
  __device__ uint4 apply(uint4 fragment, int /*block*/) const { return fragment; }
  __device__ float2 undo() const { return {1.0f, 1.0f}; }
};

}  // namespace kvgate::kernels::hopper::mla
