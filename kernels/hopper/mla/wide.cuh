// Scorer and summers for 64 queries, which fill wgmma's rows. The summers' products keep the tensor
// cores busy during the scorer's softmax.
#pragma once

#include <algorithm>

#include "hopper/common/mma.cuh"
#include "hopper/mla/softmax.cuh"

namespace kvgate::kernels::hopper::mla {

template <class Element, class Loader>
class Wide {
 public:
  static constexpr int kLoaderRegisters = Loader::kRegisters;
  static constexpr int kSummerRegisters = 160;
  static constexpr int kScorerRegisters =
      kThreads<Loader> / kWarpgroupSize * kLaunchRegisters<Loader> - kSummers * kSummerRegisters -
      kLoaderRegisters;

  // The scorer keeps as many steps of the queries in registers as it can, at 4 each, which saves
  // reading them for every tile. Without a loader's registers to pay for, that is all the latent
  // steps but one, and what is left in shared memory just leaves room for a third stage.
  static constexpr int kRegisterBlocks =
      Loader::kGathers ? (kScorerRegisters - 72) / 16 : kLatentBlocks;
  static constexpr bool kHasOddStep = !Loader::kGathers;
  static constexpr int kRegisterSteps = kRegisterBlocks * kSteps - kHasOddStep;
  static constexpr int kStages = Loader::kGathers ? 2 : 3;

  struct Shared {
    SharedQueries<kWideQueries, kBlocks - kRegisterBlocks> queries;
    unsigned char odd_step[kWideQueries][kColumnStepBytes];
    Pipeline<kStages, kWideQueries> pipeline;
  };

  static __device__ void score(const Params& params, Shared& shared) {
    auto& pipeline = shared.pipeline;
    const Factors<Loader> factors(params.args);
    Position at;
    for_each_piece(params, [&](const Piece& piece) {
      if (piece.first_tile == piece.end_tile) return finish_empty_row(params, piece);
      QueryFragments queries;
      load_queries(params, piece, queries, shared);
      shared.queries.finish_loading();
      RunningSoftmax softmax[2];
      int owed = kNone;
      for (int tile = piece.first_tile; tile < piece.end_tile; ++tile, at.advance()) {
        // A summer that still waits for the previous tile must not wait for memory too.
        const TileMask<Loader::kGathers> mask(params, piece, tile);
        Mbarrier& previous = pipeline.scored[stage_before(at)];
        if (!has_ended(pipeline.loaded[at.stage], at.parity)) {
          arrive_if(owed > 0, previous);
          owed = kNone;
          pipeline.loaded[at.stage].wait(at.parity);
        }
        if constexpr (Loader::kGathers) fence_async_proxy();

        // Multiply the queries with the keys.
        Scores scores;
        multiply(scores, queries, shared, at, owed, previous);
        if (mask.hides_any()) hide(scores, mask);

        // Turn the products into weights, and hand them to the summers.
        sync_scorer();
        weigh(scores, softmax, factors.score, pipeline.rescale[at.stage]);
        store_weights(scores, pipeline.tile(at));
        const bool last = tile + 1 == piece.end_tile;
        fence_async_proxy();
        __syncwarp();
        owed = lane_index() > 0 ? kNone : last ? 0 : params.tune.release;
        arrive_if(owed == 0, pipeline.scored[at.stage]);
      }
      finish(params, piece, softmax, factors.value, pipeline.rescale[stage_before(at)]);
    });
  }

  static __device__ void sum(const Params& params, Shared& shared, int summer) {
    auto& pipeline = shared.pipeline;
    Position at;
    typename Loader::Feeder feeder(params, pipeline);
    for_each_piece(params, [&](const Piece& piece) {
      Sums sums = {};
      for (int tile = piece.first_tile; tile < piece.end_tile; ++tile, at.advance()) {
        pipeline.scored[at.stage].wait(at.parity);
        scale(sums, pipeline.rescale[at.stage]);
        const bool last = tile + 1 == piece.end_tile;
        if (last) named_barrier_arrive(kRescaleRead, kMathThreads);
        add_tile(sums, pipeline.tile(at), summer);
        if (last) {
          named_barrier_sync(kNormWritten, kMathThreads);
          scale(sums, pipeline.rescale[at.stage]);
        }
        pipeline.free(at, params.cluster);
        feeder.refill(pipeline, at);
      }
      write(params, piece, sums, summer);
    });
  }

 private:
  using Position = RingPosition<kStages>;
  using QueryFragments = uint4[std::max(kRegisterSteps, 1)];
  using Scores = float[kTileKeys / 2];

  // One wgmma of 256 columns would need more registers than a block of 512 threads starts with.
  static constexpr int kParts = Loader::kGathers ? 2 : 1;
  static constexpr int kPartColumns = kSummerBlocks * kBlockColumns / kParts;
  using Sums = float[kParts][kPartColumns / 2];


  static __device__ int stage_before(Position at) {
    return (at.stage == 0 ? kStages : at.stage) - 1;
  }

  // A thread holds two queries, and two neighbouring columns of every eight.
  static __device__ int query_of(int r) { return warp_in_group() * 16 + r * 8 + lane_index() / 4; }
  static __device__ int first_column() { return lane_index() % 4 * 2; }
  static __device__ constexpr int place(int r, int i) { return i / 2 * 4 + r * 2 + i % 2; }

  // Each step passes through shared memory, in rows of 32 bytes under the 32-byte swizzle, to
  // become a fragment. The odd step stays there. A query that does not exist repeats the row's
  // first.
  static __device__ void load_queries(const Params& params, const Piece& piece,
                                        QueryFragments& fragments, Shared& shared) {
    constexpr int kLoads = kRegisterBlocks * 2;
    uint4 loaded[2][std::max(kLoads, 1)];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const Element* q =
          BlockQuery(params, piece, query_of(r)).query.template in<Element>(params.args.q);
#pragma unroll
      for (int i = 0; i < kLoads; ++i)
        loaded[r][i] = __ldg(reinterpret_cast<const uint4*>(q) + 4 * i + lane_index() % 4);
    }

    // This loop also keeps the compiler from putting off some of those loads.
    shared.queries.start_loading(params, piece);
    const auto address = [&](int row, int chunk) {
      return shared_address(shared.odd_step[row] + (chunk ^ row / 4) % 2 * kChunkBytes);
    };
    const uint32_t to = address(query_of(0), lane_index() % 2);
    const uint32_t from = address(warp_in_group() * 16 + lane_index() % 16, lane_index() / 16);
#pragma unroll
    for (int step = 0; step < 2 * kLoads; ++step) {
      if (lane_index() / 2 % 2 == step % 2) {
        store_shared(to, loaded[0][step / 2]);
        store_shared(to + kGroupRows * kColumnStepBytes, loaded[1][step / 2]);
      }
      __syncwarp();
      if (step < kRegisterSteps) fragments[step] = load_matrices(from);
      __syncwarp();
    }
  }

  static __device__ void multiply(Scores& scores, const QueryFragments& queries,
                                  const Shared& shared, Position at, int owed, Mbarrier& previous) {
    const Descriptor tile(shared.pipeline.tile(at), kGroupBytes);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < kBlocks * kSteps; ++i) {
      const int block = i / kSteps, step = i % kSteps;
      const Descriptor keys = tile + (block * kBlockBytes + step * kColumnStepBytes);
      if (i < kRegisterSteps) {
        wgmma<Element>(scores, queries[i], keys, i > 0);
      } else if (block < kRegisterBlocks) {
        const Descriptor odd(shared_address(shared.odd_step), kGroupRows * kColumnStepBytes, 0,
                             Swizzle::bytes_32);
        wgmma<Element>(scores, odd, keys);
      } else {
        wgmma<Element>(scores, shared.queries.operand(block, step), keys, i > 0);
      }
      if (step == kSteps - 1 && block >= 5) arrive_if(owed == block + 1, previous);
    }
    wgmma_commit();
    wgmma_wait();
    pin(scores);
  }

  static __device__ void hide(Scores& scores, const TileMask<Loader::kGathers>& mask) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const uint64_t seen = mask.seen_by(query_of(r)) >> first_column();
#pragma unroll
      for (int i = 0; i < kTileKeys / 4; ++i) {
        if ((seen >> (i / 2 * 8 + i % 2) & 1) == 0) scores[place(r, i)] = -INFINITY;
      }
    }
  }

  static __device__ void weigh(Scores& scores, RunningSoftmax (&softmax)[2], float factor,
                               float* rescales) {
    float highs[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float even = scores[place(r, 0)], odd = scores[place(r, 1)];
#pragma unroll
      for (int i = 2; i < kTileKeys / 4; i += 2) {
        even = fmaxf(even, scores[place(r, i)]);
        odd = fmaxf(odd, scores[place(r, i + 1)]);
      }
      highs[r] = fmaxf(even, odd) * factor;
    }
    float rescale[] = {1.0f, 1.0f};
    const bool outgrown = softmax[0].is_outgrown_by(highs[0]) | softmax[1].is_outgrown_by(highs[1]);
    if (__any_sync(kAllLanes, outgrown)) {
#pragma unroll
      for (int distance = 1; distance < 4; distance *= 2) {
#pragma unroll
        for (float& high : highs) high = fmaxf(high, __shfl_xor_sync(kAllLanes, high, distance));
      }
#pragma unroll
      for (int r = 0; r < 2; ++r) rescale[r] = softmax[r].admit(highs[r]);
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (first_column() == 0) rescales[query_of(r)] = rescale[r];
    }
#pragma unroll
    for (int i = 0; i < kTileKeys / 2; ++i) scores[i] = softmax[i / 2 % 2].weigh(scores[i], factor);
  }

  // Once every warp is done with the RoPE block: a row per query, of 64 keys.
  static __device__ void store_weights(const Scores& weights, uint32_t tile) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const auto pair = [&](int i) {
        return pack_pair<Element>(weights[8 * step + i], weights[8 * step + i + 1]);
      };
      const uint32_t offset =
          chunk_offset(warp_in_group() * 16 + lane_index() % 16, 2 * step + lane_index() / 16);
      store_matrices(tile + kWeightsOffset + offset, {pair(0), pair(2), pair(4), pair(6)});
    }
  }

  // Two lanes of each four finish a query each. For want of room, the factors for the final sums
  // replace the last tile's rescaling factors.
  static __device__ void finish(const Params& params, const Piece& piece,
                                RunningSoftmax (&softmax)[2], float value_factor, float* norms) {
#pragma unroll
    for (RunningSoftmax& query : softmax) {
      query.sum += __shfl_xor_sync(kAllLanes, query.sum, 1);
      query.sum += __shfl_xor_sync(kAllLanes, query.sum, 2);
    }
    const int r = lane_index() % 4;
    const RunningSoftmax whole = r == 0 ? RunningSoftmax(softmax[0]) : RunningSoftmax(softmax[1]);
    const float norm = r < 2 ? whole.finish(params, piece, query_of(r)) : 0.0f;
    __syncwarp();
    named_barrier_sync(kRescaleRead, kMathThreads);
    if (r < 2) norms[query_of(r)] = norm * value_factor;
    __syncwarp();
    named_barrier_arrive(kNormWritten, kMathThreads);
  }

  static __device__ void scale(Sums& sums, const float* factors) {
    const float factor[] = {factors[query_of(0)], factors[query_of(1)]};
    if (__all_sync(kAllLanes, factor[0] == 1.0f && factor[1] == 1.0f)) return;
#pragma unroll
    for (auto& part : sums) {
#pragma unroll
      for (int i = 0; i < kPartColumns / 2; ++i) part[i] *= factor[i / 2 % 2];
    }
  }

  static __device__ void add_tile(Sums& sums, uint32_t tile, int summer) {
    constexpr int kPartBytes = kSummerBlocks / kParts * kBlockBytes;
    const Descriptor weights(tile + kWeightsOffset, kGroupBytes);
    const Descriptor values(tile + summer * kParts * kPartBytes, kGroupBytes, kBlockBytes);
#pragma unroll
    for (auto& part : sums) pin(part);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < kSteps * kParts; ++i) {
      const int step = i / kParts, part = i % kParts;
      wgmma<Element, Major::k, Major::mn>(sums[part], weights + step * kColumnStepBytes,
                                          values + (part * kPartBytes + step * kKeyStepBytes));
    }
    wgmma_commit();
    wgmma_wait();
#pragma unroll
    for (auto& part : sums) pin(part);
  }

  static __device__ void write(const Params& params, const Piece& piece, const Sums& sums,
                               int summer) {
    constexpr int kChunks = kParts * kPartColumns / kChunkColumns;
    const int column = summer * kParts * kPartColumns;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const auto values = [&](int chunk) {
        const float* pair =
            &sums[chunk / (kChunks / kParts)][place(r, chunk % (kChunks / kParts) * 2)];
        return float2{pair[0], pair[1]};
      };
      const auto packed = [&](int chunk) {
        return pack_pair<Element>(values(chunk).x, values(chunk).y);
      };
      const BlockQuery mine(params, piece, query_of(r));
      if (piece.slot == kNone) {
        auto* out = reinterpret_cast<uint4*>(mine.query.in<Element>(params.args.out) + column);
#pragma unroll
        for (int i = 0; i < kChunks; i += 4) {
          const uint4 chunk =
              transpose_quad({packed(i), packed(i + 1), packed(i + 2), packed(i + 3)});
          if (mine.exists) out[i + lane_index() % 4] = chunk;
        }
      } else {
        // Neighbouring lanes trade halves of two chunks, so that each writes 16 bytes.
        const bool odd = lane_index() % 2 == 1;
        auto* out = reinterpret_cast<float4*>(
            partial_out(params.schedule, piece.slot, mine.in_row) + column);
#pragma unroll
        for (int i = 0; i < kChunks; i += 2) {
          const float2 kept = odd ? values(i + 1) : values(i);
          const float2 given = odd ? values(i) : values(i + 1);
          const float2 got = {__shfl_xor_sync(kAllLanes, given.x, 1),
                              __shfl_xor_sync(kAllLanes, given.y, 1)};
          if (!mine.exists) continue;
          out[2 * (i + odd) + lane_index() % 4 / 2] =
              odd ? float4{got.x, got.y, kept.x, kept.y} : float4{kept.x, kept.y, got.x, got.y};
        }
      }
    }
  }
};

}  // namespace kvgate::kernels::hopper::mla
