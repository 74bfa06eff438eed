// The transposed kernel's products on an FP8 tile. Keys and values are wgmma's register operand, so
// they are widened on their way from shared memory and no 16-bit copy is ever stored.
#pragma once

#include <type_traits>

#include "hopper/common/half_range.cuh"
#include "hopper/common/mma.cuh"
#include "hopper/mla/fp8_formats.cuh"
#include "hopper/mla/shared_queries.cuh"

namespace kvgate::kernels::hopper::mla {

template <class Element, class Format, int kQueries>
class OperandsFp8 {
  using Operand = Format::Operand;
  using Queries = SharedQueries<kQueries, kBlocks>;
  static constexpr bool kConvertsQueries = !std::is_same_v<Element, Operand>;

 public:
  using Fragment = float[kQueries / 2];
#ifndef ST
#define ST 4
#endif
#ifndef KB
#define KB 2
#endif
  static constexpr int kStages = kQueries == kWideQueries ? 3 : ST;
  static constexpr float kValueFactor = Format::kShortfall;
  static constexpr int kLogPrescale = Format::kScaled ? 0 : kPlainFp8LogPrescale;

  // A stage holds the keys, the summers' table of scales if there are any, and the weights.
  static constexpr int kScalesAt = Format::kTileBytes;
  static constexpr int kWeightsAt = divide_up(kScalesAt + 8 * kTileKeys, kBlockBytes) * kBlockBytes;
  static constexpr int kWeightsStride = kBlockBytes;
  static constexpr int kStageBytes = kWeightsAt + kQueries / kGroupRows * kWeightsStride;

  static __device__ int key_of(int row) { return Format::key_of(row); }
  static __device__ uint32_t pack_weights(float low, float high) {
    return pack_pair<Operand>(low, high);
  }

  // ldmatrix gives a lane four neighbouring FP8 columns of a step, where wgmma expects two from
  // each half. Reordering the queries' columns to match costs nothing per tile. Returns the factor
  // that takes a product to that of the true query and the key.
  static __device__ float arrange(Queries& queries, uint32_t (&scratch)[kGroupWarps]) {
    const int thread = static_cast<int>(threadIdx.x % kWarpgroupSize);
    const HalfRange range = common_range(queries, scratch);
    const auto convert = [&](uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
      return kConvertsQueries ? uint4{range.fit(a), range.fit(b), range.fit(c), range.fit(d)}
                              : uint4{a, b, c, d};
    };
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
        queries.chunk(index, block, thread % kSteps * 2) = convert(a.x, a.z, b.x, b.z);
        queries.chunk(index, block, thread % kSteps * 2 + 1) = convert(a.y, a.w, b.y, b.w);
      }
    }
    return kConvertsQueries ? range.undo() : Format::kShortfall;
  }

  // Each batch of steps is widened while the one before it is multiplied. Calls issued(steps so far).
  static __device__ void multiply(Fragment& scores, const Queries& queries, uint32_t tile,
                                  auto issued) {
    constexpr int kBatch = KB;
    constexpr int kFp8Steps = kFp8Blocks * kSteps;
    const uint32_t row = tile + Format::row_offset(warp_in_group() * 16 + lane_index() % 16) +
                         lane_index() / 16 * kChunkBytes;
    uint4 codes[] = {load_matrices(row), load_matrices(row + 2 * kChunkBytes)};
    const KeyScales scales(tile);
    const auto keys_of = [&](int step) {
      if constexpr (Format::kScaled) {
        if (step >= kFp8Steps) {
          const uint32_t factor = twice(1.0f / Format::kShortfall);
          return times(load_matrices(row + kRopeAt + (step - kFp8Steps) * kColumnStepBytes), factor,
                       factor);
        }
      }
      uint4& held = codes[step / 2 % 2];
      const uint2 upper = Format::widen(step % 2 == 0 ? held.x : held.z);
      const uint2 lower = Format::widen(step % 2 == 0 ? held.y : held.w);
      if (step % 2 == 1 && step + 3 < kFp8Steps)
        held = load_matrices(row + (step + 3) * kChunkBytes);
      return scales.apply({upper.x, lower.x, upper.y, lower.y}, step);
    };
#pragma unroll
    for (int first = 0; first < kBlocks * kSteps; first += kBatch) {
      uint4 keys[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) keys[i] = keys_of(first + i);
      wgmma_begin();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int step = first + i;
        wgmma<Operand>(scores, keys[i], queries.operand(step / kSteps, step % kSteps), step > 0);
      }
      wgmma_commit();
      issued(first + kBatch);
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
    const uint32_t row = tile + Format::row_offset(lane_index()) + first_column;
    const auto load = [&](int batch) {
      constexpr int kHalfBytes = kWarpSize / kGroupRows * Format::kKeyBytes;
      return load_matrices_transposed(row + batch / kSummerBlocks * kHalfBytes +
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
        const uint2 early = Format::widen_across(first), late = Format::widen_across(second);
        uint4 wide{early.x, late.x, early.y, late.y};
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

  // Each thread looks at the chunks that it loaded. The barrier also shows that all have landed.
  static __device__ HalfRange common_range(Queries& queries, uint32_t (&scratch)[kGroupWarps]) {
    HalfRange range;
    if constexpr (kConvertsQueries) {
      queries.for_each_own_chunk([&](uint4 chunk) {
        range.cover(chunk.x, chunk.y);
        range.cover(chunk.z, chunk.w);
      });
      const uint32_t exponent = __reduce_max_sync(kAllLanes, range.exponent());
      if (lane_index() == 0) scratch[warp_in_group()] = exponent;
    }
    sync_scorer();
    return kConvertsQueries
               ? HalfRange(max(max(scratch[0], scratch[1]), max(scratch[2], scratch[3])))
               : range;
  }

  // One step at a time, which is all that a summer has registers for.
  static __device__ void issue(Fragment& sum, uint4 a, Descriptor b) {
    wgmma_begin();
    wgmma<Operand>(sum, a, b);
    wgmma_commit();
    wgmma_wait<1>();
  }

  static __device__ uint32_t twice(float value) { return pack_pair<__nv_bfloat16>(value, value); }
  static __device__ uint4 times(uint4 pairs, uint32_t even, uint32_t odd) {
    return {multiply_bf16_pairs(pairs.x, even), multiply_bf16_pairs(pairs.y, odd),
            multiply_bf16_pairs(pairs.z, even), multiply_bf16_pairs(pairs.w, odd)};
  }

  // The table holds BF16 scales in the order that gives a summer's lane its own in one load.
  static __device__ uint32_t scale_entry(uint32_t tile, int scale, int row) {
    return tile + kScalesAt + 2 * (scale * kTileKeys + row % 8 / 2 * 16 + row / 8 * 2 + row % 2);
  }

  // The scales of a scorer thread's two keys.
  class KeyScales {
   public:
    __device__ explicit KeyScales(uint32_t tile) {
      if constexpr (Format::kScaled) {
#pragma unroll
        for (int r = 0; r < 2; ++r) {
          const uint4 bits = load_shared(tile + Format::row_offset(row(r)) + mla_latent_dim);
          const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
          for (int i = 0; i < 4; ++i)
            factors_[r][i] = twice(__uint_as_float(words[i]) * Format::kScaleBoost);
        }
      }
    }
    __device__ uint4 apply(uint4 fragment, int step) const {
      if constexpr (!Format::kScaled) return fragment;
      const int i = step * 16 / kScaleColumns;
      return times(fragment, factors_[0][i], factors_[1][i]);
    }
    __device__ void publish(uint32_t tile) const {
      if constexpr (Format::kScaled) {
        const int i = lane_index() % 4;
#pragma unroll
        for (int r = 0; r < 2; ++r) {
          const auto& all = factors_[r];
          const uint32_t factor = i == 0 ? all[0] : i == 1 ? all[1] : i == 2 ? all[2] : all[3];
          store_shared(scale_entry(tile, i, row(r)), static_cast<uint16_t>(factor));
        }
      }
    }

   private:
    static __device__ int row(int r) { return warp_in_group() * 16 + r * 8 + lane_index() / 4; }

    uint32_t factors_[2][4];
  };
};

}  // namespace kvgate::kernels::hopper::mla
