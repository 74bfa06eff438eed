// 16-bit queries for an FP8 cache. The summers bring them to shared memory as FP16, in the order of
// columns in which a lane finds a key's codes.
#pragma once

#include <type_traits>

#include "gpu/half_range.cuh"
#include "hopper/mla/fp8_formats.cuh"
#include "hopper/mla/shared_queries.cuh"

namespace kvgate::kernels::hopper::mla {

template <class Element, class Format, int kQueries>
class HalfQueries : public SharedQueries<kQueries, Format::kKeyBlocks> {
 public:
  // By both summers, once the scorer is done with the last piece's. Each thread returns the factor
  // that takes a product to that of the true query.
  __device__ float bring(const Params& params, const Piece& piece) {
    // A query that does not exist repeats the row's first.
    const Query query = BlockQuery(params, piece.row, not_hoisted(index())).query;
    const uint4* from =
        reinterpret_cast<const uint4*>(query.in<uint16_t>(params.args.q)) + 2 * step();
    uint4 low[kTurns] = {}, high[kTurns] = {};
    for_each_block([&](int turn, int block) {
      low[turn] = __ldg(from + block * kLanes);
      high[turn] = __ldg(from + block * kLanes + 1);
    });

    const HalfRange range = kIsBf16 ? common_range(low, high) : HalfRange();
    const auto fit = [&](uint32_t pair) { return kIsBf16 ? range.fit(pair) : pair; };
    for_each_block([&](int turn, int block) {
      const uint4 a = low[turn], b = high[turn];
      if (Format::kScales > 0 && block == Format::kFp8Blocks) {
        const uint32_t up = pack_pair<__nv_bfloat16>(range.up(), range.up());
        store(block, times<__nv_bfloat16>(a, up, up), times<__nv_bfloat16>(b, up, up));
      } else {
        store(block, {fit(a.x), fit(a.z), fit(b.x), fit(b.z)},
              {fit(a.y), fit(a.w), fit(b.y), fit(b.w)});
      }
    });
    return kIsBf16 ? range.undo() : 1.0f;
  }

 private:
  static constexpr bool kIsBf16 = !std::is_same_v<Element, __half>;
  static constexpr int kLanes = kBlockColumns / kChunkColumns;

  // A thread has one step of one query's blocks. With few queries, threads take turns at those.
  static constexpr int kTakers = kSummerThreads / mla::kSteps / kQueries;
  static constexpr int kTurns = (Format::kKeyBlocks + kTakers - 1) / kTakers;
  static __device__ int step() { return static_cast<int>(threadIdx.x % mla::kSteps); }
  static __device__ int index() { return static_cast<int>(threadIdx.x / mla::kSteps % kQueries); }

  static __device__ void for_each_block(auto visit) {
    const int taker = static_cast<int>(threadIdx.x / mla::kSteps / kQueries % kTakers);
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (turn * kTakers + taker < Format::kKeyBlocks) visit(turn, turn * kTakers + taker);
    }
  }

  __device__ void store(int block, uint4 first, uint4 second) {
    this->chunk(index(), block, 2 * step()) = first;
    this->chunk(index(), block, 2 * step() + 1) = second;
  }

  // The warps meet in the queries' own memory, and again before they overwrite it.
  __device__ HalfRange common_range(const uint4 (&low)[kTurns], const uint4 (&high)[kTurns]) {
    HalfRange ranges[2];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      ranges[0].cover(low[turn].x, low[turn].y);
      ranges[1].cover(low[turn].z, low[turn].w);
      ranges[0].cover(high[turn].x, high[turn].y);
      ranges[1].cover(high[turn].z, high[turn].w);
    }
    auto* exponents = reinterpret_cast<uint32_t*>(this->bytes);
    const uint32_t own =
        __reduce_max_sync(kAllLanes, max(ranges[0].exponent(), ranges[1].exponent()));
    if (lane_index() == 0) exponents[threadIdx.x / kWarpSize] = own;
    named_barrier_sync(kSummersBarrier, kSummerThreads);
    const uint32_t all = __reduce_max_sync(kAllLanes, exponents[lane_index() % kSummerWarps]);
    named_barrier_sync(kSummersBarrier, kSummerThreads);
    return HalfRange(all);
  }
};

}  // namespace kvgate::kernels::hopper::mla
