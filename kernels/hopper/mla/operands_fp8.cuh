// The transposed kernel's products on an FP8 tile. Keys and values are wgmma's register operand, so
// they are widened on their way from shared memory and no 16-bit copy is ever stored.
#pragma once

#include <type_traits>

#include "hopper/mla/half_queries.cuh"
#include "ptx/sm80/mma.cuh"

namespace kvgate::kernels::hopper::mla {

template <class Element, class Format, int kQueries>
class OperandsFp8 {
  using Value = Format::Value;
  static constexpr bool kScaled = Format::kScales > 0;
  static constexpr int kFp8Blocks = Format::kFp8Blocks;

 public:
  using Fragment = float[kQueries / 2];
  using Queries = HalfQueries<Element, Format, kQueries>;
  static constexpr int kStages = 3;  // A fourth makes blocks end further apart, and so later.
  static constexpr int kDelaySteps = Queries::kSteps - 8;  // See Transposed::kDelays.
  static constexpr float kValueFactor = Format::kShortfall;
  static constexpr int kLogPrescale = kScaled ? 0 : kPlainFp8LogPrescale;

  // A stage holds the keys, the summers' table of scales if there are any, and the weights.
  static constexpr int kWeightsAt = Format::kWeightsAt;
  static constexpr int kWeightsStride = kBlockBytes;
  static constexpr int kStageBytes = kWeightsAt + kQueries / kGroupRows * kWeightsStride;

  static __device__ int key_of(int row) { return Format::key_of(row); }
  static __device__ uint32_t pack_weights(float low, float high) {
    return pack_pair<Value>(low, high);
  }

  // Each batch of steps is widened while the one before it is multiplied. Calls issued(steps so
  // far). Returns a factor for the products of each of this thread's keys.
  static __device__ float2 multiply(Fragment& scores, const Queries& queries, uint32_t tile,
                                    auto issued) {
    constexpr int kBatch = kQueries == kWideQueries && !kScaled ? 4 : 2;
    constexpr int kFp8Steps = kFp8Blocks * kSteps;
    const uint32_t row = Format::scorer_row(tile);
    const KeyScales<Format> scales(tile);

    // A load has two steps of codes, or one of RoPE. Two are kept ahead.
    constexpr int kFp8Loads = kFp8Steps / 2;
    const auto load = [&](int i) {
      if constexpr (kScaled) {
        if (i >= kFp8Loads)
          return load_matrices(row + Format::kRopeAt + (i - kFp8Loads) * kColumnStepBytes);
      }
      return load_matrices(row + i * 2 * kChunkBytes);
    };
    uint4 loaded[] = {load(0), load(1)};
    const auto keys_of = [&](int step) {
      const bool is_rope = step >= kFp8Steps;
      const int i = is_rope ? step - kFp8Loads : step / 2;
      uint4 keys = loaded[i % 2];
      if ((is_rope || step % 2 == 1) && i + 2 < Queries::kSteps - kFp8Loads)
        loaded[i % 2] = load(i + 2);
      if (!is_rope) {
        const uint2 upper = widen_e4m3<__half>(step % 2 == 0 ? keys.x : keys.z);
        const uint2 lower = widen_e4m3<__half>(step % 2 == 0 ? keys.y : keys.w);
        keys = {upper.x, lower.x, upper.y, lower.y};
      }
      return scales.apply(keys, step / kSteps);
    };
#pragma unroll
    for (int first = 0; first < Queries::kSteps; first += kBatch) {
      uint4 keys[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) keys[i] = keys_of(first + i);
      wgmma_begin();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int step = first + i;
        const Descriptor operand = queries.operand(step / kSteps, step % kSteps);
        if (step < kFp8Steps) {
          wgmma<__half>(scores, keys[i], operand, step > 0);
        } else {
          wgmma<__nv_bfloat16>(scores, keys[i], operand);
        }
      }
      wgmma_commit();
      issued(first + kBatch);
      wgmma_wait<1>();
    }
    wgmma_wait();
    pin(scores);
    return scales.undo();
  }

  static __device__ void add_tile(Fragment (&sums)[kSummerBlocks], uint32_t tile, int summer) {
    if constexpr (kFp8Blocks < kLatentBlocks) {
      if (summer == kSummers - 1) return add_blocks<true>(sums, tile, summer);
    }
    add_blocks<false>(sums, tile, summer);
  }

  // Stores this thread's two sums of one query and block, among all columns.
  template <class Output>
  static __device__ void store(Output* out, int block, float upper, float lower) {
    out += block * kBlockColumns + warp_in_group() * 16;
    const int row = lane_index() / 4;
    if (kFp8Blocks < kLatentBlocks && block == kFp8Blocks) {
      out[row] = static_cast<Output>(upper);
      out[row + 8] = static_cast<Output>(lower);
    } else if constexpr (std::is_same_v<Output, float>) {
      reinterpret_cast<float2*>(out)[row] = {upper, lower};
    } else {
      reinterpret_cast<uint32_t*>(out)[row] = pack_pair<Element>(upper, lower);
    }
  }

 private:
  // A warp takes 16 columns of each block. A transposing ldmatrix gives a lane two columns of codes
  // of two keys; the columns become its two rows.
  template <bool kEndsInRope>
  static __device__ void add_blocks(Fragment (&sums)[kSummerBlocks], uint32_t tile, int summer) {
    constexpr int kCodeBlocks = kSummerBlocks - (kEndsInRope ? 1 : 0);
    constexpr int kHalves = kTileKeys / kWarpSize;
    constexpr int kStepBytes = 16 / kGroupRows * Format::kKeyBytes;
    const int lane = lane_index(), first_block = summer * kSummerBlocks;
    const uint32_t row = tile + Format::row_offset(lane) + first_block * kBlockColumns +
                         warp_in_group() * kChunkBytes;
    const auto load = [&](int batch) {
      return load_matrices_transposed(row + batch / kCodeBlocks * 2 * kStepBytes +
                                      batch % kCodeBlocks * kBlockColumns);
    };
    const Descriptor weights(tile + kWeightsAt, kWeightsStride);
    uint4 codes = load(0);
    uint4 factors{};
#pragma unroll
    for (int batch = 0; batch < kHalves * kCodeBlocks; ++batch) {
      const int half = batch / kCodeBlocks, block = batch % kCodeBlocks;
      if constexpr (kScaled) {
        if (block % Format::kScaleBlocks == 0) {
          factors = load_shared(
              Format::value_scales(tile, first_block / Format::kScaleBlocks, lane % 4 * 2) +
              (block / Format::kScaleBlocks * kTileKeys + half * 8) * 2);
        }
      }
      const uint4 now = codes;
      if (batch + 1 < kHalves * kCodeBlocks) codes = load(batch + 1);
      const auto values = [](uint32_t first, uint32_t second, uint32_t first_factors,
                             uint32_t second_factors) {
        const uint2 early = Format::widen_values(first), late = Format::widen_values(second);
        uint4 wide{early.x, late.x, early.y, late.y};
        if constexpr (kScaled) wide = times<Value>(wide, first_factors, second_factors);
        return uint4{wide.x, wide.z, wide.y, wide.w};
      };
      const Descriptor step = weights + 2 * half * kColumnStepBytes;
      issue(sums[block], values(now.x, now.y, factors.x, factors.y), step);
      issue(sums[block], values(now.z, now.w, factors.z, factors.w), step + kColumnStepBytes);
    }
    if constexpr (kEndsInRope) {
      const uint32_t rope = tile + Format::row_offset(lane % 8 + lane / 16 * 8) + Format::kRopeAt +
                            (2 * warp_in_group() + lane / 8 % 2) * kChunkBytes;
      const uint32_t down = pack_pair<Value>(1 / kValueFactor, 1 / kValueFactor);
      codes = load_matrices_transposed(rope);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const uint4 values = times<Value>(codes, down, down);
        if (step + 1 < kSteps) codes = load_matrices_transposed(rope + (step + 1) * kStepBytes);
        issue(sums[kCodeBlocks], values, weights + step * kColumnStepBytes);
      }
    }
    wgmma_wait();
  }

  // One step at a time, which is all that a summer has registers for.
  static __device__ void issue(Fragment& sum, uint4 a, Descriptor b) {
    wgmma_begin();
    wgmma<Value>(sum, a, b);
    wgmma_commit();
    wgmma_wait<1>();
  }
};

}  // namespace kvgate::kernels::hopper::mla
