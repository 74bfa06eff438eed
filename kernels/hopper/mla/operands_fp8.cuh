// The transposed kernel's products on an FP8 tile. Keys and values are wgmma's register operand, so
// they are widened on their way from shared memory and no 16-bit copy is ever stored.
#pragma once

#include <type_traits>

#include "hopper/common/mma.cuh"
#include "hopper/mla/shared_queries.cuh"

namespace kvgate::kernels::hopper::mla {

// Rows lie an odd number of chunks apart in a tile, so that ldmatrix meets no bank twice.
struct PlainFp8 {
  static constexpr int kKeyBytes = 576;
  static constexpr int kRowBytes = kKeyBytes + kChunkBytes;
  static constexpr bool kScaled = false;
};
struct ScaledFp8 {
  static constexpr int kKeyBytes = 656;
  static constexpr int kRowBytes = kKeyBytes;
  static constexpr bool kScaled = true;
};

template <class Element, class Format, int kQueries>
class OperandsFp8 {
  // Widening only moves bits, which leaves a value too small by the gap between the exponent
  // biases. For BF16 that would underflow, so powers of two on the scales, or on the queries and
  // weights, make up most of it. Each leaves room against overflow.
  static constexpr bool kHalf = std::is_same_v<Element, __half>;
  static constexpr float kGap = kHalf ? 0x1p8f : 0x1p120f;
  static constexpr bool kBoosts = !kHalf && !Format::kScaled;
  static constexpr float kScaleBoost = Format::kScaled ? 0x1p96f : 1.0f;
  static constexpr float kQueryBoost = kBoosts ? 0x1p64f : 1.0f;
  static constexpr float kWeightBoost = kBoosts ? 0x1p112f : 1.0f;

 public:
  using Fragment = float[kQueries / 2];
  static constexpr int kStages = kQueries == kWideQueries ? 3 : 4;
  static constexpr float kScoreFactor = kGap / kScaleBoost / kQueryBoost;
  static constexpr float kValueFactor = kGap / kScaleBoost / kWeightBoost;

  // A stage holds the keys, the summers' table of scales if there are any, and the weights.
  static constexpr int kScalesAt = kTileKeys * Format::kRowBytes;
  static constexpr int kWeightsAt = kScalesAt + (Format::kScaled ? kBlockBytes : 0);
  static constexpr int kWeightsStride = kBlockBytes;
  static constexpr int kStageBytes = kWeightsAt + kQueries / kGroupRows * kWeightsStride;
  static_assert(kWeightsAt % kBlockBytes == 0);

  static __device__ uint32_t pack_weights(float low, float high) {
    const uint32_t pair = pack_pair<Element>(low, high);
    return kBoosts ? multiply_bf16_pairs(pair, twice(kWeightBoost)) : pair;
  }

  // ldmatrix gives a lane four neighbouring FP8 columns of a step, where wgmma expects two from
  // each half. Reordering the queries' columns to match costs nothing per tile.
  static __device__ void arrange(SharedQueries<kQueries, kBlocks>& queries) {
    const auto boost = [](uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
      return kBoosts ? times({a, b, c, d}, twice(kQueryBoost), twice(kQueryBoost))
                     : uint4{a, b, c, d};
    };
    sync_scorer();
    const int thread = static_cast<int>(threadIdx.x % kWarpgroupSize);
#pragma unroll 1
    for (int index = thread / kSteps; index < kQueries; index += kWarpgroupSize / kSteps) {
      uint4 low[kFp8Blocks], high[kFp8Blocks];
#pragma unroll
      for (int block = 0; block < kFp8Blocks; ++block) {
        low[block] = queries.chunk(index, block, thread % kSteps * 2);
        high[block] = queries.chunk(index, block, thread % kSteps * 2 + 1);
      }
#pragma unroll
      for (int block = 0; block < kFp8Blocks; ++block) {
        const uint4 a = low[block], b = high[block];
        queries.chunk(index, block, thread % kSteps * 2) = boost(a.x, a.z, b.x, b.z);
        queries.chunk(index, block, thread % kSteps * 2 + 1) = boost(a.y, a.w, b.y, b.w);
      }
    }
  }

  // Each block is widened while the one before it is multiplied. Calls issued(blocks so far).
  static __device__ void multiply(Fragment& scores, const SharedQueries<kQueries, kBlocks>& queries,
                                  uint32_t tile, auto issued) {
    const uint32_t row = tile + (warp_in_group() * 16 + lane_index() % 16) * Format::kRowBytes +
                         lane_index() / 16 * kChunkBytes;
    uint4 codes[] = {load_matrices(row), load_matrices(row + 2 * kChunkBytes)};
    const KeyScales scales(tile);
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      uint4 keys[kSteps];
      if (block < kFp8Blocks) {
        const auto widen_step = [&](uint32_t upper, uint32_t lower) {
          return scales.apply(
              {widen<0, 1>(upper), widen<0, 1>(lower), widen<2, 3>(upper), widen<2, 3>(lower)},
              block);
        };
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          keys[2 * i] = widen_step(codes[i].x, codes[i].y);
          keys[2 * i + 1] = widen_step(codes[i].z, codes[i].w);
          if (block + 1 < kFp8Blocks)
            codes[i] = load_matrices(row + (block + 1) * kBlockColumns + i * 2 * kChunkBytes);
        }
      } else {
        const uint32_t factor = twice(kScaleBoost / kGap);
#pragma unroll
        for (int step = 0; step < kSteps; ++step) {
          keys[step] =
              times(load_matrices(row + kRopeAt + step * kColumnStepBytes), factor, factor);
        }
      }
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        wgmma<Element>(scores, keys[step], queries.operand(block, step), block + step > 0);
      }
      wgmma_commit();
      issued(block + 1);
      wgmma_wait<1>();
    }
    scales.publish(tile);
    wgmma_wait();
    pin(scores);
  }

  // A warp takes 64 neighbouring columns, which share a scale, and 16 of them for each block of
  // sums. A transposing ldmatrix gives a lane two columns of two keys; the columns become its two
  // rows.
  static __device__ void add_tile(Fragment (&sums)[kSummerBlocks], uint32_t tile, int summer) {
    const int first_column = (summer * kGroupWarps + warp_in_group()) * kBlockColumns;
    const auto load = [&](int batch) {
      const int key = batch / kSummerBlocks * kWarpSize + lane_index();
      return load_matrices_transposed(tile + key * Format::kRowBytes + first_column +
                                      batch % kSummerBlocks * kChunkBytes);
    };
    const Descriptor weights(tile + kWeightsAt, kWeightsStride);
    constexpr int kBatches = kTileKeys / kWarpSize * kSummerBlocks;
    uint4 codes = load(0);
    uint4 factors{};
#pragma unroll
    for (int batch = 0; batch < kBatches; ++batch) {
      const int half = batch / kSummerBlocks, block = batch % kSummerBlocks;
      if (Format::kScaled && block == 0) {
        factors = load_shared(scale_entry(tile, first_column / kScaleColumns,
                                          half * kWarpSize + lane_index() % 4 * 2));
      }
      const uint4 now = codes;
      if (batch + 1 < kBatches) codes = load(batch + 1);
      const auto values = [](uint32_t first, uint32_t second, uint32_t first_factors,
                             uint32_t second_factors) {
        uint4 wide{widen<0, 2>(first), widen<0, 2>(second), widen<1, 3>(first),
                   widen<1, 3>(second)};
        if constexpr (Format::kScaled) wide = times(wide, first_factors, second_factors);
        return uint4{wide.x, wide.z, wide.y, wide.w};
      };
      const Descriptor step = weights + 2 * half * kColumnStepBytes;
      issue(sums[block], values(now.x, now.y, factors.x, factors.y), step);
      issue(sums[block], values(now.z, now.w, factors.z, factors.w), step + kColumnStepBytes);
    }
    wgmma_wait();
  }

  // Stores this thread's two sums of one query and block, among the summer's columns.
  template <class Value>
  static __device__ void store(Value* out, int block, float upper, float lower) {
    out += warp_in_group() * kBlockColumns + block * 16 + lane_index() / 4 * 2;
    if constexpr (std::is_same_v<Value, float>) {
      *reinterpret_cast<float2*>(out) = {upper, lower};
    } else {
      *reinterpret_cast<uint32_t*>(out) = pack_pair<Element>(upper, lower);
    }
  }

 private:
  static constexpr int kFp8Blocks = Format::kScaled ? kLatentBlocks : kBlocks;
  static constexpr int kScaleColumns = 128;
  static constexpr int kRopeAt = mla_latent_dim + kChunkBytes;

  // One step at a time, which is all that a summer has registers for.
  static __device__ void issue(Fragment& sum, uint4 a, Descriptor b) {
    wgmma_begin();
    wgmma<Element>(sum, a, b);
    wgmma_commit();
    wgmma_wait<1>();
  }

  // Two of a word's four E4M3 bytes. Every byte gives a finite value, which makes the stale row of
  // a missing key harmless; the two NaN codes become +-480.
  template <int kLow, int kHigh>
  static __device__ uint32_t widen(uint32_t codes) {
    // Extend each byte's sign over 16 bits; after the shift, one copy of it is in the sign's place.
    constexpr int kSelector = (kLow * 0x11 + 0x80) | (kHigh * 0x11 + 0x80) << 8;
    uint32_t wide;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(wide) : "r"(codes), "n"(kSelector));
    return kHalf ? wide << 7 & 0xbf80bf80 : wide << 4 & 0x87f087f0;
  }

  static __device__ uint32_t twice(float value) { return pack_pair<__nv_bfloat16>(value, value); }
  static __device__ uint4 times(uint4 pairs, uint32_t even, uint32_t odd) {
    return {multiply_bf16_pairs(pairs.x, even), multiply_bf16_pairs(pairs.y, odd),
            multiply_bf16_pairs(pairs.z, even), multiply_bf16_pairs(pairs.w, odd)};
  }

  // The table holds BF16 scales in the order that gives a summer's lane its own in one load.
  static __device__ uint32_t scale_entry(uint32_t tile, int scale, int key) {
    return tile + kScalesAt + 2 * (scale * kTileKeys + key % 8 / 2 * 16 + key / 8 * 2 + key % 2);
  }

  // The scales of a scorer thread's two keys.
  class KeyScales {
   public:
    __device__ explicit KeyScales(uint32_t tile) {
      if constexpr (Format::kScaled) {
#pragma unroll
        for (int r = 0; r < 2; ++r) {
          const uint4 bits = load_shared(tile + key(r) * Format::kRowBytes + mla_latent_dim);
          const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
          for (int i = 0; i < 4; ++i)
            factors_[r][i] = twice(__uint_as_float(words[i]) * kScaleBoost);
        }
      }
    }
    __device__ uint4 apply(uint4 fragment, int block) const {
      if constexpr (!Format::kScaled) return fragment;
      const int i = block * kBlockColumns / kScaleColumns;
      return times(fragment, factors_[0][i], factors_[1][i]);
    }
    // A missing key's stale scale may be infinite or NaN, and becomes 0.
    __device__ void publish(uint32_t tile) const {
      if constexpr (Format::kScaled) {
        constexpr uint32_t kExponent = 0x7f80;
        const int i = lane_index() % 4;
#pragma unroll
        for (int r = 0; r < 2; ++r) {
          const auto& all = factors_[r];
          const uint32_t factor = i == 0 ? all[0] : i == 1 ? all[1] : i == 2 ? all[2] : all[3];
          store_shared(scale_entry(tile, i, key(r)),
                       static_cast<uint16_t>((factor & kExponent) == kExponent ? 0 : factor));
        }
      }
    }

   private:
    static __device__ int key(int r) { return warp_in_group() * 16 + r * 8 + lane_index() / 4; }

    uint32_t factors_[2][4];
  };
};

}  // namespace kvgate::kernels::hopper::mla
