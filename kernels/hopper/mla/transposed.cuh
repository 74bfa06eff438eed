// Scorer and summers with the products transposed: keys, and then value columns, fill wgmma's 64
// rows. Few queries then cost no padding, and an FP8 cache can be the operand in registers.
#pragma once

#include <type_traits>
#include <utility>

#include "hopper/common/cluster_merge.cuh"
#include "hopper/mla/shared_queries.cuh"
#include "hopper/mla/softmax.cuh"

namespace kvgate::kernels::hopper::mla {

template <class Element, class Loader, int kQueries>
class Transposed {
  using Operands = Loader::template Operands<Element, kQueries>;
  using Pool = float[kQueries][kGroupWarps];
  using Cluster = ClusterMerge<kQueries, mla_latent_dim, kSummerThreads, kSummersBarrier>;
  static constexpr int kStages = Operands::kStages;
  static constexpr int kLogPrescale = Operands::kLogPrescale;

  // With 64 queries the tensor cores are busy. A tile then goes to the summers only when most of
  // the next one's products have been issued, so that theirs fall during its softmax.
  static constexpr bool kDelays = kQueries == kWideQueries;

 public:
  static constexpr bool kMergesInCluster = kQueries == kFewestQueries;
  static constexpr bool kTrades = Loader::kLoading == Loading::keys && kQueries > kFewestQueries;
  static constexpr int kLoaderRegisters = [] {
    if constexpr (kTrades) return kQueries == kWideQueries ? Loader::kLeastRegisters : 56;
    return kLaunchRegisters<Loader>;
  }();
  static constexpr int kScorerRegisters = kTrades ? 136 : kLaunchRegisters<Loader>;
  static constexpr int kSummerRegisters =
      (4 * kLaunchRegisters<Loader> - kLoaderRegisters - kScorerRegisters) / kSummers;

  struct Shared {
    Operands::Queries queries;
    Pipeline<kStages, Operands::kStageBytes, kQueries> pipeline;
    // A query's keys are spread over the warps, which pool their results here.
    alignas(16) Pool highest;
    alignas(16) Pool sums;
    float query_factor;
    bool rescales[kStages];  // Whether the stage has factors for rescaling.
    std::conditional_t<kMergesInCluster, Cluster, char> cluster;
  };

  // For a merge in the cluster, a block's one piece leaves its sums in the ring.
  static __device__ Cluster::Partial* partials(Shared& shared) {
    return reinterpret_cast<Cluster::Partial*>(shared.pipeline.tiles);
  }

  static __device__ void score(const Params& params, Shared& shared) {
    auto& pipeline = shared.pipeline;
    const float cache_scale = params.args.k.scale.of(0);
    const float to_exponent = cache_scale * params.args.q_scale.of(0) * params.args.scale * kLog2e;
    Position at;
    uint32_t piece_parity = 0;
    for_each_piece(params, [&](const Piece& piece) {
      if (piece.first_tile == piece.end_tile) return finish_empty_row(params, piece);
      const float score_factor = to_exponent * take_queries(params, piece, shared, piece_parity);
      RunningSoftmax softmax[kHeld];
      bool owes = false;
      for (int tile = piece.first_tile; tile < piece.end_tile; ++tile, at.advance()) {
        // Summers that still wait for the previous tile must not wait for memory too.
        Mbarrier& previous = pipeline.scored[stage_before(at)];
        if (!kDelays || !has_ended(pipeline.loaded[at.stage], at.parity)) {
          if (kDelays && owes) previous.arrive();
          owes = false;
          pipeline.loaded[at.stage].wait(at.parity);
        }
        if constexpr (Loader::kLoading == Loading::chunks) fence_async_proxy();

        // Multiply the keys with the queries.
        const Mask mask(params, piece, tile, pipeline.existing[at.stage]);
        Fragment scores;
        const float2 key_factors =
            Operands::multiply(scores, shared.queries, pipeline.tile(at), [&](int steps) {
              if constexpr (kDelays) arrive_if(owes && steps == Operands::kDelaySteps, previous);
            });
        if (mask.hides_any()) hide(scores, mask);

        // Turn the products into weights, and hand them to the summers.
        Weights weights;
        weigh(scores, {key_factors.x * score_factor, key_factors.y * score_factor}, softmax,
              weights, shared, at, tile == piece.first_tile);
        store_weights(weights, pipeline.tile(at));
        fence_async_proxy();
        owes = kDelays;
        if (!kDelays && tile + 1 < piece.end_tile) pipeline.scored[at.stage].arrive();
      }
      finish(params, piece, softmax, cache_scale * Operands::kValueFactor, shared, stage_before(at),
             std::exchange(piece_parity, piece_parity ^ 1));
    });
  }

  static __device__ void sum(const Params& params, Shared& shared, int summer) {
    auto& pipeline = shared.pipeline;
    Position at;
    uint32_t piece_parity = 0;
    Feeder<Loader, false> feeder(params, pipeline);
    for_each_piece(params, [&](const Piece& piece) {
      if (piece.first_tile < piece.end_tile) bring_queries(params, piece, shared);
      Fragment sums[kSummerBlocks] = {};
      for (int tile = piece.first_tile; tile < piece.end_tile; ++tile, at.advance()) {
        pipeline.scored[at.stage].wait(at.parity);
        if (shared.rescales[at.stage]) scale(sums, pipeline.rescale[at.stage]);
        const bool last = tile + 1 == piece.end_tile;
        arrive_if(last, pipeline.rescale_read);
        pin_all(sums);
        Operands::add_tile(sums, pipeline.tile(at), summer);
        pin_all(sums);
        if (last) {
          pipeline.norms_written.wait(std::exchange(piece_parity, piece_parity ^ 1));
          scale(sums, pipeline.rescale[at.stage]);
        }
        pipeline.free(at, 1);
        feeder.refill(pipeline, at);
      }
      write(params, piece, sums, summer, shared);
    });
  }

 private:
  using Position = RingPosition<kStages>;
  using Fragment = float[kQueries / 2];
  using Weights = uint32_t[kQueries / 4];
  using Mask = TileMask<Loader::kLoading>;

  // A thread holds two rows of each of these many queries.
  static constexpr int kHeld = kQueries / 4;
  static constexpr int kLaneQueries = (kQueries + kWarpSize - 1) / kWarpSize;
  static __device__ int query_of(int held) {
    return held / 2 * 8 + lane_index() % 4 * 2 + held % 2;
  }
  static __device__ int row_of(int r) { return warp_in_group() * 16 + r * 8 + lane_index() / 4; }
  static __device__ constexpr int place(int held, int r) { return held / 2 * 4 + r * 2 + held % 2; }

  // For an FP8 cache the summers bring a piece's queries. The scorer takes them, with the factor
  // that makes their products true.
  static __device__ void bring_queries(const Params& params, const Piece& piece, Shared& shared) {
    if constexpr (Loader::kLoading == Loading::keys) {
      const float factor = shared.queries.bring(params, piece);
      if (threadIdx.x == 0) shared.query_factor = factor;
      fence_async_proxy();
      shared.pipeline.queries_brought.arrive();
    }
  }
  static __device__ float take_queries(const Params& params, const Piece& piece, Shared& shared,
                                       uint32_t piece_parity) {
    if constexpr (Loader::kLoading == Loading::keys) {
      shared.pipeline.queries_brought.wait(piece_parity);
      return shared.query_factor;
    } else {
      shared.queries.load(params, piece);
      shared.queries.publish();
      return 1.0f;
    }
  }

  // What a lane has worked out for each 32 of the block's queries, for the one that it holds.
  template <class Value>
  static __device__ Value of_held(const Value (&of_lane)[kLaneQueries], int held) {
    return __shfl_sync(kAllLanes, of_lane[held / 8], query_of(held % 8));
  }

  static __device__ void hide(Fragment& scores, const Mask& mask) {
    uint64_t of_lane[kLaneQueries];
#pragma unroll
    for (int i = 0; i < kLaneQueries; ++i) of_lane[i] = mask.seen_by(i * kWarpSize + lane_index());
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      const uint64_t seen = of_held(of_lane, held);
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        if ((seen >> Operands::key_of(row_of(r)) & 1) == 0) scores[place(held, r)] = -INFINITY;
      }
    }
  }

  // The weights are made on the guess that no query's top must move, and again if one must. The
  // first tile skips the guess, except with 64 queries, whose loop that branch slows by 8%. Either
  // barrier also shows that every warp is done with the keys.
  static __device__ void weigh(const Fragment& scores, float2 factors,
                               RunningSoftmax (&softmax)[kHeld], Weights& weights, Shared& shared,
                               Position at, bool is_first) {
    float totals[kHeld];
    const auto make_weights = [&] {
#pragma unroll
      for (int held = 0; held < kHeld; held += 2) {
        const auto weight = [&](int query, int r) {
          return softmax[query].weight(scores[place(query, r)], r == 0 ? factors.x : factors.y);
        };
        const float2 upper{weight(held, 0), weight(held + 1, 0)};
        const float2 lower{weight(held, 1), weight(held + 1, 1)};
        weights[held] = Operands::pack_weights(upper.x, upper.y);
        weights[held + 1] = Operands::pack_weights(lower.x, lower.y);
        totals[held] = upper.x + lower.x;
        totals[held + 1] = upper.y + lower.y;
      }
    };
    bool outgrown = false;
    if (kQueries == kWideQueries || !is_first) {
      make_weights();
      constexpr float kLimit = 1 << (RunningSoftmax::kSlack + kLogPrescale);
      const uint32_t limits = Operands::pack_weights(kLimit, kLimit);
      uint32_t largest[] = {limits, limits};
#pragma unroll
      for (int held = 0; held < kHeld; held += 2)
        largest[held / 2 % 2] =
            __vimax3_u16x2(largest[held / 2 % 2], weights[held], weights[held + 1]);
      outgrown = named_barrier_any(kScorerBarrier, kWarpgroupSize,
                                   largest[0] != limits || largest[1] != limits);
    }
    if (threadIdx.x % kWarpgroupSize == 0) shared.rescales[at.stage] = outgrown && !is_first;
    if (is_first || outgrown) {
      float highs[kHeld];
#pragma unroll
      for (int held = 0; held < kHeld; ++held)
        highs[held] = fmaxf(scores[place(held, 0)] * factors.x, scores[place(held, 1)] * factors.y);
      pool(highs, shared.highest, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll
      for (int held = 0; held < kHeld; ++held) {
        const float rescale = softmax[held].admit(highs[held] - kLogPrescale);
        if (row_of(0) == 0) shared.pipeline.rescale[at.stage][query_of(held)] = rescale;
      }
      make_weights();
    }
#pragma unroll
    for (int held = 0; held < kHeld; ++held) softmax[held].sum += totals[held];
  }

  // Combines the values of all threads that hold the same query.
  template <class Combine>
  static __device__ void pool(float (&values)[kHeld], Pool& pooled, Combine combine) {
#pragma unroll
    for (int distance = 4; distance < kWarpSize; distance *= 2) {
#pragma unroll
      for (float& value : values)
        value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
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
  static __device__ void store_weights(const Weights& weights, uint32_t tile) {
    const int lane = lane_index();
#pragma unroll
    for (int first = 0; first < kQueries; first += 16) {
      const uint32_t* pairs = weights + first / 4;
      const uint32_t offset =
          chunk_offset(first + lane / 16 * 8 + lane % 8, warp_in_group() * 2 + lane / 8 % 2,
                       Operands::kWeightsStride);
      store_matrices_transposed(tile + Operands::kWeightsAt + offset,
                                {pairs[0], pairs[1], pairs[2], pairs[3]});
    }
  }

  // Hands over the last tile, and then the norms. The sums are pooled first, because the summers'
  // products leave little of shared memory's bandwidth. One thread finishes each query.
  static __device__ void finish(const Params& params, const Piece& piece,
                                const RunningSoftmax (&softmax)[kHeld], float value_factor,
                                Shared& shared, int stage, uint32_t piece_parity) {
    auto& pipeline = shared.pipeline;
    float sums[kHeld];
#pragma unroll
    for (int held = 0; held < kHeld; ++held) sums[held] = softmax[held].sum;
    pool(sums, shared.sums, [](float a, float b) { return a + b; });
    pipeline.scored[stage].arrive();
    const int mine = static_cast<int>(threadIdx.x % kWarpgroupSize / 4);
    constexpr float kUndo = 1.0f / (1 << kLogPrescale);
    RunningSoftmax whole;
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      if (held == mine) whole = {softmax[held].top + kLogPrescale, sums[held] * kUndo};
    }
    const int index = query_of(mine);
    float norm = 0.0f;
    if (mine < kHeld) {
      float* own_lse = nullptr;
      if constexpr (kMergesInCluster) {
        if (params.merging == Merging::in_cluster) own_lse = shared.cluster.lse(index);
      }
      norm = whole.finish(params, piece, index, own_lse) * kUndo * value_factor;
    }
    pipeline.rescale_read.wait(piece_parity);
    if (mine < kHeld) pipeline.rescale[stage][index] = norm;
    pipeline.norms_written.arrive();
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

  static __device__ void pin_all(Fragment (&sums)[kSummerBlocks]) {
#pragma unroll
    for (Fragment& block : sums) pin(block);
  }

  static __device__ void write(const Params& params, const Piece& piece,
                               const Fragment (&sums)[kSummerBlocks], int summer, Shared& shared) {
    const auto store = [&](auto* out, int held, int block) {
      Operands::store(out, summer * kSummerBlocks + block, sums[block][place(held, 0)],
                      sums[block][place(held, 1)]);
    };

    // Each lane finds the places of a query or two, for the whole warp.
    const auto write_to = [&](auto* first, auto offset_of) {
      int64_t of_lane[kLaneQueries];
#pragma unroll
      for (int i = 0; i < kLaneQueries; ++i) {
        const BlockQuery mine(params, piece.row, i * kWarpSize + lane_index());
        of_lane[i] = mine.exists ? offset_of(mine) : kNone;
      }
#pragma unroll
      for (int held = 0; held < kHeld; ++held) {
        const int64_t offset = of_held(of_lane, held);
#pragma unroll
        for (int block = 0; block < kSummerBlocks; ++block) {
          if (offset != kNone) store(first + offset, held, block);
        }
      }
    };
    if (piece.slot == kNone) {
      const HeadRows& out = params.args.out;
      write_to(static_cast<Element*>(out.data), [&](const BlockQuery& mine) {
        return mine.query.is_padding() ? kNone : mine.query.offset(out);
      });
    } else if (kMergesInCluster && params.merging == Merging::in_cluster) {
      named_barrier_sync(kSummersBarrier, kSummerThreads);
#pragma unroll
      for (int i = 0; i < kHeld * kSummerBlocks; ++i)
        store(partials(shared)[query_of(i / kSummerBlocks)].out, i / kSummerBlocks,
              i % kSummerBlocks);
    } else {
      write_to(partial_out(params.schedule, piece.slot, 0),
               [](const BlockQuery& mine) { return mine.in_row * mla_latent_dim; });
    }
  }
};

}  // namespace kvgate::kernels::hopper::mla
