// Scorer and summers for at most 32 queries. Keys, and then value columns, fill wgmma's 64 rows,
// and the queries take its narrow side, so that no work goes to padding.
#pragma once

#include "hopper/mla/softmax.cuh"

namespace kvgate::kernels::hopper::mla {

template <class Element, class Loader, int kQueries>
class Narrow {
 public:
  static constexpr int kSummerRegisters = kLaunchRegisters<Loader>;
  static constexpr int kScorerRegisters = Loader::kRegisters > 64 ? 104 : kSummerRegisters;
  static constexpr int kLoaderRegisters = 2 * kSummerRegisters - kScorerRegisters;
  static constexpr int kStages = 2;

  struct Shared {
    Pipeline<kStages, kQueries> pipeline;
    SharedQueries<kQueries, kBlocks> queries;
    // A query's keys are spread over the warps, which pool their results here.
    alignas(16) float highest[kStages][kQueries][kGroupWarps];
    alignas(16) float sums[kQueries][kGroupWarps];
    float norms[kStages][kQueries];  // For the final sums; only with a piece's last tile.
  };

  static __device__ void score(const Params& params, Shared& shared) {
    auto& pipeline = shared.pipeline;
    const Factors<Loader> factors(params.args);
    Position at;
    for_each_piece(params, [&](const Piece& piece) {
      if (piece.first_tile == piece.end_tile) return finish_empty_row(params, piece);
      shared.queries.start_loading(params, piece);
      shared.queries.finish_loading();
      RunningSoftmax softmax[kHeld];
      for (int tile = piece.first_tile; tile < piece.end_tile; ++tile, at.advance()) {
        // Multiply the keys with the queries.
        const TileMask<Loader::kGathers> mask(params, piece, tile);
        pipeline.loaded[at.stage].wait(at.parity);
        if constexpr (Loader::kGathers) fence_async_proxy();
        Fragment scores;
        multiply(scores, shared, at);
        if (mask.hides_any()) hide(scores, mask);

        // Turn the products into weights, and hand them to the summers.
        weigh(scores, softmax, factors.score, shared, at);
        store_weights(scores, pipeline.tile(at));
        if (tile + 1 == piece.end_tile) finish(params, piece, softmax, factors.value, shared, at);
        fence_async_proxy();
        __syncwarp();
        arrive_if(lane_index() < kSummers, pipeline.scored[at.stage][lane_index() % kSummers]);
      }
    });
  }

  static __device__ void sum(const Params& params, Shared& shared, int summer) {
    auto& pipeline = shared.pipeline;
    Position at;
    typename Loader::Feeder feeder(params, pipeline, warp_index() == kFeedingWarp);
    for_each_piece(params, [&](const Piece& piece) {
      Fragment sums[kSummerBlocks] = {};
      for (int tile = piece.first_tile; tile < piece.end_tile; ++tile, at.advance()) {
        pipeline.scored[at.stage][summer].wait(at.parity);
        scale(sums, pipeline.rescale[at.stage]);
        add_tile(sums, pipeline.tile(at), summer);
        if (tile + 1 == piece.end_tile) scale(sums, shared.norms[at.stage]);
        pipeline.free(at, 1);
        feeder.refill(pipeline, at);
      }
      write(params, piece, sums, summer);
    });
  }

 private:
  using Position = RingPosition<kStages>;
  using Fragment = float[kQueries / 2];

  // A thread holds two rows of each of these many queries.
  static constexpr int kHeld = kQueries / 4;
  static __device__ int query_of(int held) {
    return held / 2 * 8 + lane_index() % 4 * 2 + held % 2;
  }
  static __device__ int row_of(int r) { return warp_in_group() * 16 + r * 8 + lane_index() / 4; }
  static __device__ constexpr int place(int held, int r) { return held / 2 * 4 + r * 2 + held % 2; }

  static __device__ void multiply(Fragment& scores, const Shared& shared, Position at) {
    const Descriptor keys(shared.pipeline.tile(at), kGroupBytes);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < kBlocks * kSteps; ++i) {
      const int block = i / kSteps, step = i % kSteps;
      wgmma<Element>(scores, keys + (block * kBlockBytes + step * kColumnStepBytes),
                     shared.queries.operand(block, step), i > 0);
    }
    wgmma_commit();
    wgmma_wait();
    pin(scores);
  }

  static __device__ void hide(Fragment& scores, const TileMask<Loader::kGathers>& mask) {
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      const uint64_t seen = mask.seen_by(query_of(held));
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        if ((seen >> row_of(r) & 1) == 0) scores[place(held, r)] = -INFINITY;
      }
    }
  }

  // Its barrier also shows that every warp is done with the RoPE block.
  static __device__ void weigh(Fragment& scores, RunningSoftmax (&softmax)[kHeld], float factor,
                               Shared& shared, Position at) {
    auto& highest = shared.highest[at.stage];
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      float high = fmaxf(scores[place(held, 0)], scores[place(held, 1)]);
#pragma unroll
      for (int distance = 4; distance < kWarpSize; distance *= 2)
        high = fmaxf(high, __shfl_xor_sync(kAllLanes, high, distance));
      if (lane_index() < 4) highest[query_of(held)][warp_in_group()] = high;
    }
    sync_scorer();
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      const float4 high = *reinterpret_cast<const float4*>(highest[query_of(held)]);
      const float rescale =
          softmax[held].admit(fmaxf(fmaxf(high.x, high.y), fmaxf(high.z, high.w)) * factor);
      if (row_of(0) == 0) shared.pipeline.rescale[at.stage][query_of(held)] = rescale;
#pragma unroll
      for (int r = 0; r < 2; ++r)
        scores[place(held, r)] = softmax[held].weigh(scores[place(held, r)], factor);
    }
  }

  // A row per query, of 64 keys.
  static __device__ void store_weights(const Fragment& weights, uint32_t tile) {
    const int lane = lane_index();
#pragma unroll
    for (int first = 0; first < kQueries; first += 16) {
      const auto pair = [&](int i) {
        return pack_pair<Element>(weights[first / 2 + i], weights[first / 2 + i + 1]);
      };
      const uint32_t offset =
          chunk_offset(first + lane / 16 * 8 + lane % 8, warp_in_group() * 2 + lane / 8 % 2);
      store_matrices_transposed(tile + kWeightsOffset + offset,
                                {pair(0), pair(2), pair(4), pair(6)});
    }
  }

  // Pools the warps' sums; then thread i finishes query i.
  static __device__ void finish(const Params& params, const Piece& piece,
                                const RunningSoftmax (&softmax)[kHeld], float value_factor,
                                Shared& shared, Position at) {
    float* norm = shared.norms[at.stage];
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      float sum = softmax[held].sum;
#pragma unroll
      for (int distance = 4; distance < kWarpSize; distance *= 2)
        sum += __shfl_xor_sync(kAllLanes, sum, distance);
      if (lane_index() < 4) shared.sums[query_of(held)][warp_in_group()] = sum;
      if (row_of(0) == 0) norm[query_of(held)] = softmax[held].top;
    }
    sync_scorer();
    const int index = static_cast<int>(threadIdx.x) % kWarpgroupSize;
    if (index >= kQueries) return;
    const float4 sums = *reinterpret_cast<const float4*>(shared.sums[index]);
    const RunningSoftmax whole{norm[index], sums.x + sums.y + sums.z + sums.w};
    norm[index] = whole.finish(params, piece, index) * value_factor;
  }

  static __device__ void scale(Fragment (&sums)[kSummerBlocks], const float* factors) {
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      const float factor = factors[query_of(held)];
#pragma unroll
      for (Fragment& block : sums) {
        block[place(held, 0)] *= factor;
        block[place(held, 1)] *= factor;
      }
    }
  }

  static __device__ void add_tile(Fragment (&sums)[kSummerBlocks], uint32_t tile, int summer) {
    const Descriptor values(tile + summer * kSummerBlocks * kBlockBytes, kGroupBytes, kBlockBytes);
    const Descriptor weights(tile + kWeightsOffset, kGroupBytes);
#pragma unroll
    for (Fragment& block : sums) pin(block);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < kSteps * kSummerBlocks; ++i) {
      const int step = i / kSummerBlocks, block = i % kSummerBlocks;
      wgmma<Element, Major::mn>(sums[block], values + (block * kBlockBytes + step * kKeyStepBytes),
                                weights + step * kColumnStepBytes);
    }
    wgmma_commit();
    wgmma_wait();
#pragma unroll
    for (Fragment& block : sums) pin(block);
  }

  static __device__ void write(const Params& params, const Piece& piece,
                               const Fragment (&sums)[kSummerBlocks], int summer) {
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      const auto write_to = [&]<class Value>(Value* out) {
        out += summer * kSummerBlocks * kBlockColumns + row_of(0);
#pragma unroll
        for (int i = 0; i < kSummerBlocks * 2; ++i) {
          out[i / 2 * kBlockColumns + i % 2 * 8] =
              static_cast<Value>(sums[i / 2][place(held, i % 2)]);
        }
      };
      const BlockQuery mine(params, piece, query_of(held));
      if (!mine.exists) continue;
      if (piece.slot == kNone) {
        write_to(mine.query.in<Element>(params.args.out));
      } else {
        write_to(partial_out(params.schedule, piece.slot, mine.in_row));
      }
    }
  }
};

}  // namespace kvgate::kernels::hopper::mla
