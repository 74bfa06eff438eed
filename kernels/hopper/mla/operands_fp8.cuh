// The transposed kernel's products on an FP8 tile. Keys and values are wgmma's register operand, so
// they are widened on their way from shared memory and no 16-bit copy is ever stored.
#pragma once

#include <type_traits>

#include "gpu/half_range.cuh"
#include "hopper/mla/fp8_formats.cuh"
#include "hopper/mla/shared_queries.cuh"
#include "ptx/sm80/mma.cuh"

namespace kvgate::kernels::hopper::mla {

template <class Element, class Format, int kQueries>
class OperandsFp8 {
  using Value = Format::Value;
  using Queries = SharedQueries<kQueries, kBlocks>;
  static constexpr bool kConvertsQueries = !std::is_same_v<Element, __half>;

 public:
  using Fragment = float[kQueries / 2];
  static constexpr int kStages = 3;  // A fourth makes blocks end further apart, and so later.
  static constexpr float kValueFactor = Format::kShortfall;
  static constexpr int kLogPrescale = Format::kScaled ? 0 : kPlainFp8LogPrescale;

  // A stage holds the keys, the summers' table of scales if there are any, and the weights.
  static constexpr int kWeightsAt =
      divide_up(Format::kTileBytes + 8 * kTileKeys, kBlockBytes) * kBlockBytes;
  static constexpr int kWeightsStride = kBlockBytes;
  static constexpr int kStageBytes = kWeightsAt + kQueries / kGroupRows * kWeightsStride;

  static __device__ int key_of(int row) { return Format::key_of(row); }
  static __device__ uint32_t pack_weights(float low, float high) {
    return pack_pair<Value>(low, high);
  }

  static __device__ void load(Queries& queries, const Params& params, const Piece& piece) {
    if (kConvertsQueries && !Format::kScaled && params.args.q.dtype == KVGATE_E4M3)
      return queries.load_e4m3(params, piece);
    queries.load(params, piece);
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
      if constexpr (Format::kScaled) {
        const uint32_t up = pack_pair<__nv_bfloat16>(range.up(), range.up());
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          uint4& rope = queries.chunk(index, kLatentBlocks, thread % kSteps * 2 + half);
          rope = times<__nv_bfloat16>(rope, up, up);
        }
      }
    }
    return kConvertsQueries ? range.undo() : 1.0f;
  }

  // Each batch of steps is widened while the one before it is multiplied. Calls issued(steps so
  // far). Returns a factor for the products of each of this thread's keys.
  static __device__ float2 multiply(Fragment& scores, const Queries& queries, uint32_t tile,
                                    auto issued) {
    constexpr int kBatch = 2;
    constexpr int kFp8Steps = kFp8Blocks * kSteps;
    const uint32_t row = tile + Format::row_offset(warp_in_group() * 16 + lane_index() % 16) +
                         lane_index() / 16 * kChunkBytes;
    uint4 codes[] = {load_matrices(row), load_matrices(row + 2 * kChunkBytes)};
    const KeyScales<Format> scales(tile);
    const auto keys_of = [&](int step) {
      if constexpr (Format::kScaled) {
        if (step >= kFp8Steps) {
          return times<__nv_bfloat16>(
              load_matrices(row + Format::kRopeAt + (step - kFp8Steps) * kColumnStepBytes),
              scales.rope[0], scales.rope[1]);
        }
      }
      uint4& held = codes[step / 2 % 2];
      const uint2 upper = widen_e4m3<__half>(step % 2 == 0 ? held.x : held.z);
      const uint2 lower = widen_e4m3<__half>(step % 2 == 0 ? held.y : held.w);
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
    return scales.undo;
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
      if constexpr (Format::kScaled) {
        if (block == 0)
          factors = load_shared(Format::table_entry(tile, first_column / Format::kScaleColumns,
                                                    half * kWarpSize + lane_index() % 4 * 2));
      }
      const uint4 now = codes;
      if (batch + 1 < kBatches) codes = load(batch + 1);
      const auto values = [](uint32_t first, uint32_t second, uint32_t first_factors,
                             uint32_t second_factors) {
        const uint2 early = Format::widen_values(first), late = Format::widen_values(second);
        uint4 wide{early.x, late.x, early.y, late.y};
        if constexpr (Format::kScaled) wide = times<Value>(wide, first_factors, second_factors);
        return uint4{wide.x, wide.z, wide.y, wide.w};
      };
      const Descriptor step = weights + 2 * half * kColumnStepBytes;
      issue(sums[block], values(now.x, now.y, factors.x, factors.y), step);
      issue(sums[block], values(now.z, now.w, factors.z, factors.w), step + kColumnStepBytes);
    }
    wgmma_wait();
  }

  // Stores this thread's two sums of one query and block, among the summer's columns.
  template <class Output>
  static __device__ void store(Output* out, int block, float upper, float lower) {
    out += warp_in_group() * kBlockColumns + block * 16 + lane_index() / 4 * 2;
    if constexpr (std::is_same_v<Output, float>) {
      *reinterpret_cast<float2*>(out) = {upper, lower};
    } else {
      *reinterpret_cast<uint32_t*>(out) = pack_pair<Element>(upper, lower);
    }
  }

 private:
  static constexpr int kFp8Blocks = Format::kScaled ? kLatentBlocks : kBlocks;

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
    wgmma<Value>(sum, a, b);
    wgmma_commit();
    wgmma_wait<1>();
  }
};

}  // namespace kvgate::kernels::hopper::mla
