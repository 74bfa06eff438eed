// Scorer and summers for 64 queries, which fill wgmma's rows. The summers' products keep the tensor
// cores busy during the scorer's softmax.
#pragma once

#include <utility>

#include "hopper/mla/shared_queries.cuh"
#include "hopper/mla/softmax.cuh"
#include "ptx/sm80/mma.cuh"

namespace kvgate::kernels::hopper::mla {

template <class Element, class Loader>
class Wide {
  // Without a loading warpgroup, the scorer has registers for all the queries' latent steps but
  // one. What is left in shared memory, the RoPE block and that odd step, just leaves room for a
  // third stage.
  static constexpr bool kHoldsQueries = !kHasWarps<Loader>;
  static constexpr int kRegisterBlocks = kHoldsQueries ? kLatentBlocks : 0;
  static constexpr int kRegisterSteps = kHoldsQueries ? kLatentBlocks * kSteps - 1 : 0;
  static constexpr int kStages = kHoldsQueries ? 3 : 2;

 public:
  static constexpr bool kMergesInCluster = false;
  static constexpr int kSummerRegisters = 160;
  static constexpr int kScorerRegisters = kHoldsQueries ? 184 : 104;
  static constexpr int kLoaderRegisters = 88;

  struct Shared {
    SharedQueries<kWideQueries, kBlocks - kRegisterBlocks, kRegisterBlocks> queries;
    unsigned char odd_step[kWideQueries][kColumnStepBytes];
    Pipeline<kStages, kTileBytes, kWideQueries> pipeline;
  };

  static __device__ void score(const Params& params, Shared& shared) {
    auto& pipeline = shared.pipeline;
    const float score_factor = params.args.scale * kLog2e;
    Position at;
    uint32_t piece_parity = 0;
    for_each_piece(params, [&](const Piece& piece) {
      if (piece.first_tile == piece.end_tile) return finish_empty_row(params, piece);
      QueryFragments queries;
      if constexpr (kHoldsQueries) {
        pipeline.loaded[at.stage].wait(at.parity);
        take_queries(queries, shared, pipeline.tile(at));
        pipeline.hand_over(at.stage);
        at.advance();
      } else {
        shared.queries.load(params, piece);
      }
      shared.queries.publish();

      // A tile goes to the summers only once the next one's products are under way, so that theirs
      // fall during its softmax. But they must not wait for memory too.
      RunningSoftmax softmax[2];
      bool owes = false;
      for (int tile = piece.first_tile; tile < piece.end_tile; ++tile, at.advance()) {
        if (!kHoldsQueries || !has_ended(pipeline.loaded[at.stage], at.parity)) {
          if (owes) pipeline.hand_over(stage_before(at));
          owes = false;
          pipeline.loaded[at.stage].wait(at.parity);
        }
        if constexpr (kHasWarps<Loader>) fence_async_proxy();

        // Multiply the queries with the keys.
        const Mask mask(params, piece, tile, pipeline.existing[at.stage]);
        Scores scores;
        start_multiplying(scores, queries, shared, at);
        fence_async_proxy();
        arrive_if(owes, pipeline.scored[stage_before(at)]);
        wgmma_wait();
        pin(scores);
        if (mask.hides_any()) hide(scores, mask);

        // Turn the products into weights.
        sync_scorer();
        weigh(scores, softmax, score_factor, pipeline.rescale[at.stage]);
        store_weights(scores, pipeline.tile(at));
        owes = true;
      }
      pipeline.hand_over(stage_before(at));
      pipeline.rescale_read.wait(std::exchange(piece_parity, piece_parity ^ 1));
      finish(params, piece, softmax, pipeline.rescale[stage_before(at)]);
      pipeline.norms_written.arrive();
    });
  }

  static __device__ void sum(const Params& params, Shared& shared, int summer) {
    auto& pipeline = shared.pipeline;
    Position at;
    uint32_t piece_parity = 0;
    Feeder<Loader, kHoldsQueries> feeder(params, pipeline);
    for_each_piece(params, [&](const Piece& piece) {
      if (kHoldsQueries && piece.first_tile < piece.end_tile) {
        pipeline.scored[at.stage].wait(at.parity);
        pipeline.free(at, params.sharers);
        feeder.refill(pipeline, at);
        at.advance();
      }
      Sums sums = {};
      for (int tile = piece.first_tile; tile < piece.end_tile; ++tile, at.advance()) {
        pipeline.scored[at.stage].wait(at.parity);
        scale(sums, pipeline.rescale[at.stage]);
        const bool last = tile + 1 == piece.end_tile;
        arrive_if(last, pipeline.rescale_read);
        add_tile(sums, pipeline.tile(at), summer);
        if (last) {
          pipeline.norms_written.wait(std::exchange(piece_parity, piece_parity ^ 1));
          scale(sums, pipeline.rescale[at.stage]);
        }
        pipeline.free(at, params.sharers);
        feeder.refill(pipeline, at);
      }
      write(params, piece, sums, summer);
    });
  }

 private:
  using Position = RingPosition<kStages>;
  using QueryFragments = uint4[kHoldsQueries ? kRegisterSteps : 1];
  using Mask = TileMask<Loader::kLoading>;
  using Scores = float[kTileKeys / 2];

  // One wgmma of 256 columns would need more registers than a block of 512 threads starts with.
  static constexpr int kParts = kHasWarps<Loader> ? 2 : 1;
  static constexpr int kPartColumns = kSummerBlocks * kBlockColumns / kParts;
  using Sums = float[kParts][kPartColumns / 2];

  // A thread holds two queries, and two neighbouring columns of every eight.
  static __device__ int query_of(int r) { return warp_in_group() * 16 + r * 8 + lane_index() / 4; }
  static __device__ int first_column() { return lane_index() % 4 * 2; }
  static __device__ constexpr int place(int r, int i) { return i / 2 * 4 + r * 2 + i % 2; }

  // From the stage where the feeder left them, in rotated rows. The odd step goes to rows of 32
  // bytes under the 32-byte swizzle.
  static __device__ void take_queries(QueryFragments& fragments, Shared& shared, uint32_t tile) {
    const int row = warp_in_group() * 16 + lane_index() % 16;
    const int half = lane_index() / 16;
    const auto load = [&](int step) {
      int offset = (row % kGroupRows + half) * kChunkBytes + step * kColumnStepBytes;
      if (step > kRegisterSteps && offset >= kRowBytes) offset -= kRowBytes;
      return load_matrices(tile + row * kRowBytes + offset);
    };
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      store_matrices(shared_address(&shared.queries.chunk(row, kLatentBlocks, 2 * step + half)),
                     load(kLatentBlocks * kSteps + step));
    }
    store_matrices(shared_address(shared.odd_step[row] + (half ^ row / 4) % 2 * kChunkBytes),
                   load(kRegisterSteps));
#pragma unroll
    for (int step = 0; step < kRegisterSteps; ++step) fragments[step] = load(step);
  }

  static __device__ void start_multiplying(Scores& scores, const QueryFragments& queries,
                                           const Shared& shared, Position at) {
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
    }
    wgmma_commit();
  }

  static __device__ void hide(Scores& scores, const Mask& mask) {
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
      highs[r] = fmaxf(even, odd);
    }
    float rescale[] = {1.0f, 1.0f};
    const bool outgrown = fmaxf(softmax[0].exponent(highs[0], factor),
                                softmax[1].exponent(highs[1], factor)) > RunningSoftmax::kSlack;
    if (__any_sync(kAllLanes, outgrown)) {
#pragma unroll
      for (int distance = 1; distance < 4; distance *= 2) {
#pragma unroll
        for (float& high : highs) high = fmaxf(high, __shfl_xor_sync(kAllLanes, high, distance));
      }
#pragma unroll
      for (int r = 0; r < 2; ++r) rescale[r] = softmax[r].admit(highs[r] * factor);
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (first_column() == 0) rescales[query_of(r)] = rescale[r];
    }
#pragma unroll
    for (int i = 0; i < kTileKeys / 2; ++i) {
      scores[i] = softmax[i / 2 % 2].weight(scores[i], factor);
      softmax[i / 2 % 2].sum += scores[i];
    }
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

  // Two lanes of each four finish a query each.
  static __device__ void finish(const Params& params, const Piece& piece,
                                RunningSoftmax (&softmax)[2], float* norms) {
#pragma unroll
    for (RunningSoftmax& query : softmax) {
      query.sum += __shfl_xor_sync(kAllLanes, query.sum, 1);
      query.sum += __shfl_xor_sync(kAllLanes, query.sum, 2);
    }
    const int r = lane_index() % 4;
    const RunningSoftmax whole = r == 0 ? RunningSoftmax(softmax[0]) : RunningSoftmax(softmax[1]);
    if (r < 2) norms[query_of(r)] = whole.finish(params, piece, query_of(r));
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
      const BlockQuery mine(params, piece.row, query_of(r));
      if (piece.slot == kNone) {
        auto* out = reinterpret_cast<uint4*>(mine.query.in<Element>(params.args.out) + column);
#pragma unroll
        for (int i = 0; i < kChunks; i += 4) {
          const uint4 chunk =
              transpose_quad({packed(i), packed(i + 1), packed(i + 2), packed(i + 3)});
          if (mine.exists && !mine.query.is_padding()) out[i + lane_index() % 4] = chunk;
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
