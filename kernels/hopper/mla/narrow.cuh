// Scorer and summers for at most 32 queries. Keys, and then value columns, fill wgmma's 64 rows,
// and the queries take its narrow side, so that no work goes to padding.
#pragma once

#include "hopper/mla/softmax.cuh"

namespace kvgate::kernels::hopper::mla {

template <class Element, class Loader, int kQueries>
class Narrow {
 public:
  static constexpr bool kWidens = Loader::kRegisters > 64;
  static constexpr int kSummerRegisters = kWidens ? 96 : kLaunchRegisters<Loader>;
  static constexpr int kScorerRegisters = kWidens ? 96 : kLaunchRegisters<Loader>;
  static constexpr int kLoaderRegisters = kWidens ? 224 : kLaunchRegisters<Loader>;
  static constexpr int kStages = 2;

  using Pool = float[kQueries][kGroupWarps];
  struct Shared {
    Pipeline<kStages, kQueries> pipeline;
    SharedQueries<kQueries, kBlocks> queries;
    // A query's keys are spread over the warps, which pool their results here.
    alignas(16) Pool highest;
    alignas(16) Pool sums;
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
        fence_async_proxy();
        __syncwarp();
        arrive_if(lane_index() == 0, pipeline.scored[at.stage]);
        if (tile + 1 == piece.end_tile) finish(params, piece, softmax, factors.value, shared, shared.norms[at.stage]);
      }
    });
  }

  static __device__ void sum(const Params& params, Shared& shared, int summer) {
    auto& pipeline = shared.pipeline;
    Position at;
    typename Loader::Feeder feeder(params, pipeline);
    for_each_piece(params, [&](const Piece& piece) {
      Fragment sums[kSummerBlocks] = {};
      for (int tile = piece.first_tile; tile < piece.end_tile; ++tile, at.advance()) {
        pipeline.scored[at.stage].wait(at.parity);
        scale(sums, pipeline.rescale[at.stage]);
        add_tile(sums, pipeline.tile(at), summer);
        if (tile + 1 == piece.end_tile) {
          named_barrier_sync(kNormWritten, kMathThreads);
          scale(sums, shared.norms[at.stage]);
        }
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

  // Its first barrier also shows that every warp is done with the RoPE block.
  static __device__ void weigh(Fragment& scores, RunningSoftmax (&softmax)[kHeld], float factor,
                               Shared& shared, Position at) {
    float highs[kHeld];
    float rescales[kHeld];
    bool outgrown = false;
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      highs[held] = fmaxf(scores[place(held, 0)], scores[place(held, 1)]) * factor;
      outgrown |= softmax[held].is_outgrown_by(highs[held]);
      rescales[held] = 1.0f;
    }
    if (named_barrier_any(kScorerBarrier, kWarpgroupSize, outgrown)) {
      pool(highs, shared.highest, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll
      for (int held = 0; held < kHeld; ++held) rescales[held] = softmax[held].admit(highs[held]);
    }
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      if (row_of(0) == 0) shared.pipeline.rescale[at.stage][query_of(held)] = rescales[held];
#pragma unroll
      for (int r = 0; r < 2; ++r)
        scores[place(held, r)] = softmax[held].weigh(scores[place(held, r)], factor);
    }
  }

  // Combines the values of all threads that hold the same query.
  template <class Combine>
  static __device__ void pool(float (&values)[kHeld], Pool& pooled, Combine combine) {
#pragma unroll
    for (int distance = 4; distance < kWarpSize; distance *= 2) {
#pragma unroll
      for (float& value : values) value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      if (lane_index() < 4) pooled[query_of(held)][warp_in_group()] = values[held];
    }
    sync_scorer();
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      const float4 warps = *reinterpret_cast<const float4*>(pooled[query_of(held)]);
      values[held] = combine(combine(warps.x, warps.y), combine(warps.z, warps.w));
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

  // One of the threads that hold a query finishes it.
  static __device__ void finish(const Params& params, const Piece& piece,
                                const RunningSoftmax (&softmax)[kHeld], float value_factor,
                                Shared& shared, float* norms) {
    float sums[kHeld];
#pragma unroll
    for (int held = 0; held < kHeld; ++held) sums[held] = softmax[held].sum;
    pool(sums, shared.sums, [](float a, float b) { return a + b; });
    const int mine = row_of(0);
    RunningSoftmax whole;
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      if (held == mine) whole = {softmax[held].top, sums[held]};
    }
    if (mine < kHeld) norms[query_of(mine)] = whole.finish(params, piece, query_of(mine)) * value_factor;
    __syncwarp();
    named_barrier_sync(kNormWritten, kMathThreads);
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
