// E4M3 queries on a plain E4M3 cache. Their products with the keys take the codes as they are, in
// half the steps. Weights and values are FP16, as with any other queries.
#pragma once

#include "hopper/mla/load_keys.cuh"

namespace kvgate::kernels::hopper::mla {

inline constexpr int kCodeSteps = PlainFp8::kKeyBytes / kColumnStepBytes;

template <int kQueries>
struct Fp8Queries : SharedQueries<kQueries, divide_up(kCodeSteps, mla::kSteps)> {
  // As HalfQueries::bring.
  __device__ float bring(const Params& params, const Piece& piece) {
    constexpr int kTakers = kSummerThreads / kQueries;
    constexpr int kChunks = PlainFp8::kKeyBytes / kChunkBytes;
    const int thread = not_hoisted(static_cast<int>(threadIdx.x));
    const int index = thread / kTakers;
    const Query query = BlockQuery(params, piece.row, index).query;
    const uint8_t* row = query.in<uint8_t>(params.args.q);
#pragma unroll
    for (int first = 0; first < kChunks; first += kTakers) {
      const int chunk = first + thread % kTakers;
      if (chunk >= kChunks) break;
      copy_async(shared_address(&this->chunk(index, chunk / this->kLanes, chunk % this->kLanes)),
                 row + chunk * kChunkBytes, true);
    }
    commit_async_copies();
    wait_async_copies<0>();
    return 1.0f;
  }
};

template <class Element, int kQueries>
struct OperandsForFp8Queries : OperandsFp8<Element, PlainFp8, kQueries> {
  using Queries = Fp8Queries<kQueries>;
  static constexpr int kStages = kQueries == kWideQueries ? 4 : 3;
  static constexpr int kDelaySteps = 12;

  // Each batch of steps is loaded while the one before it is multiplied.
  static __device__ float2 multiply(float (&scores)[kQueries / 2], const Queries& queries,
                                    uint32_t tile, auto issued) {
    constexpr int kBatch = 6;
    const uint32_t row = PlainFp8::scorer_row(tile);
#pragma unroll
    for (int first = 0; first < kCodeSteps; first += kBatch) {
      uint4 keys[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        keys[i] = load_matrices(row + (first + i) * kColumnStepBytes);
      wgmma_begin();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int step = first + i;
        wgmma<__nv_fp8_e4m3>(scores, keys[i], queries.operand(step / kSteps, step % kSteps),
                             step > 0);
      }
      wgmma_commit();
      issued(first + kBatch);
      wgmma_wait<1>();
    }
    wgmma_wait();
    pin(scores);
    return {1.0f, 1.0f};
  }
};

struct LoaderForFp8Queries : Fp8Loader<PlainFp8> {
  template <class Element, int kQueries>
  using Operands = OperandsForFp8Queries<Element, kQueries>;
};

}  // namespace kvgate::kernels::hopper::mla
