// What the narrow and the wide kernel share: a block's queries, masks, and the running softmax.
#pragma once

#include <cfloat>
#include <cstdint>

#include "hopper/common/convert.cuh"
#include "hopper/common/merge.cuh"
#include "hopper/mla/pipeline.cuh"
#include "hopper/mla/queries.cuh"

namespace kvgate::kernels::hopper::mla {

__device__ inline void sync_scorer() { named_barrier_sync(kScorerBarrier, kWarpgroupSize); }

// One of a block's queries. The last block of a team may have more than the row does.
struct BlockQuery {
  __device__ BlockQuery(const Params& params, const Piece& piece, int index)
      : in_row(place_in_team(params) * params.block_queries + index),
        exists(in_row < params.schedule.shape.queries),
        query(params, piece.row, exists ? in_row : 0) {}

  int in_row;
  bool exists;
  Query query;
};

// The last kHeld blocks of each query, laid out as a tile is.
template <int kQueries, int kHeld>
struct SharedQueries {
  static constexpr int kStride = kHeld * kBlockBytes;

  // By the scorer. A query that does not exist is zero.
  __device__ void start_loading(const Params& params, const Piece& piece) {
    constexpr int kLanes = kBlockColumns / kChunkColumns;
    const int thread = static_cast<int>(threadIdx.x) % kWarpgroupSize;
#pragma unroll 1
    for (int index = thread / kLanes; index < kQueries; index += kWarpgroupSize / kLanes) {
      const BlockQuery mine(params, piece, index);
      const uint4* from = reinterpret_cast<const uint4*>(mine.query.in<uint16_t>(params.args.q)) +
                          (kBlocks - kHeld) * kLanes + thread % kLanes;
      const uint32_t to = shared_address(bytes) + chunk_offset(index, thread % kLanes, kStride);
#pragma unroll
      for (int block = 0; block < kHeld; ++block)
        copy_async(to + block * kBlockBytes, from + block * kLanes, mine.exists);
    }
    commit_async_copies();
  }
  __device__ void finish_loading() {
    wait_async_copies<0>();
    fence_async_proxy();
    sync_scorer();
  }

  __device__ Descriptor operand(int block, int step) const {
    return Descriptor(shared_address(bytes), kStride) +
           ((block - (kBlocks - kHeld)) * kBlockBytes + step * kColumnStepBytes);
  }

  alignas(kBlockBytes) unsigned char bytes[kQueries / kGroupRows * kStride];
};

// Which keys of a tile each query sees. Made before the scores, so that its loads overlap them.
template <bool kMayBeSparse>
class TileMask {
 public:
  __device__ TileMask(const Params& params, const Piece& piece, int tile)
      : params_(params), keys_left_(piece.length - tile * kTileKeys) {
    if (!sparse()) return;
    const int32_t* slots = list_of(params, piece.row) + tile * kTileKeys;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int key = half * kWarpSize + lane_index();
      slots_[half] = key < keys_left_ ? __ldg(slots + key) : kNone;
    }
  }

  __device__ bool hides_any() const {
    if (sparse()) return __any_sync(kAllLanes, (slots_[0] | slots_[1]) < 0);
    return keys_left_ - (params_.args.q_tokens - 1) < kTileKeys;
  }

  // A bit per key, for the block's query of this index. The whole warp calls it.
  __device__ uint64_t seen_by(int index) const {
    if (sparse()) {
      return __ballot_sync(kAllLanes, slots_[0] >= 0) |
             uint64_t{__ballot_sync(kAllLanes, slots_[1] >= 0)} << kWarpSize;
    }
    const int token =
        params_.by_heads.quotient(place_in_team(params_) * params_.block_queries + index);
    const int seen = keys_left_ - (params_.args.q_tokens - 1 - token);
    return seen >= kTileKeys ? ~uint64_t{0} : (uint64_t{1} << max(seen, 0)) - 1;
  }

 private:
  __device__ bool sparse() const { return kMayBeSparse && params_.args.sparse; }

  const Params& params_;
  int keys_left_;
  int slots_[2] = {};
};

// What turns a tile's values into real ones, and its products with q into base-2 scores.
template <class Loader>
struct Factors {
  __device__ explicit Factors(const AttentionArgs& args)
      : value(Loader::kGathers ? args.k.scale.of(0) * Loader::kTileFactor : 1.0f),
        score(value * args.scale * kLog2E) {}

  float value;
  float score;
};

// One thread's share of one query's softmax, in base 2.
struct RunningSoftmax {
  // The top only moves when weights would pass 2^8, so that most tiles need no rescaling, and no
  // thread needs to learn another's highest score.
  __device__ bool is_outgrown_by(float score) const {
    constexpr float kSlack = 8.0f;
    return score > top + kSlack;
  }

  // Takes a tile's highest score, and returns the factor for everything summed so far.
  __device__ float admit(float highest) {
    const float previous = top;
    top = fmaxf(top, highest);
    const float rescale = fast_exp2(previous - top);
    sum *= rescale;
    return rescale;
  }

  __device__ float weigh(float product, float score_factor) {
    const float weight = fast_exp2(fmaf(product, score_factor, -top));
    sum += weight;
    return weight;
  }

  // By one thread, once `sum` is that of all. Writes the LSE, and returns the output's factor.
  __device__ float finish(const Params& params, const Piece& piece, int index) const {
    const BlockQuery mine(params, piece, index);
    if (!mine.exists) return 0.0f;
    const float lse = top + __log2f(sum);
    const float norm = sum == 0.0f ? 0.0f : __fdividef(1.0f, sum);
    if (piece.slot != kNone) {
      *partial_lse(params.schedule, piece.slot, mine.in_row) = lse;
      return norm;
    }
    mine.query.write_lse(params.args, lse);
    return norm * mine.query.share_beside_sink(params.args, lse);
  }

  float top = -FLT_MAX;
  float sum = 0.0f;
};

// The scorer's whole work on a row without keys.
__device__ inline void finish_empty_row(const Params& params, const Piece& piece) {
  const int index = static_cast<int>(threadIdx.x) % kWarpgroupSize;
  if (index < params.block_queries) RunningSoftmax().finish(params, piece, index);
}

}  // namespace kvgate::kernels::hopper::mla
