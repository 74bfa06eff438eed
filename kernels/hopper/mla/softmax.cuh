// What the transposed and the wide kernel share: masks and the running softmax.
#pragma once

#include <cfloat>
#include <cstdint>

#include "hopper/mla/pipeline.cuh"
#include "hopper/mla/queries.cuh"
#include "ptx/sm80/convert.cuh"
#include "split/merge.cuh"

namespace kvgate::kernels::hopper::mla {

// Which keys of a tile each query sees. Made before the scores, so that its loads overlap them.
template <Loading kLoading>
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

  // By the whole warp, before seen_by().
  __device__ bool hides_any() {
    if (!sparse()) return keys_left_ - (params_.args.q_tokens - 1) < kTileKeys;
    listed_ = __ballot_sync(kAllLanes, slots_[0] >= 0) |
              uint64_t{__ballot_sync(kAllLanes, slots_[1] >= 0)} << kWarpSize;
    return listed_ != ~uint64_t{0};
  }

  __device__ bool is_one_for_all() const { return sparse() || params_.args.q_tokens == 1; }

  // A bit per row of the tile, for the block's query of this index.
  __device__ uint64_t seen_by(int index) const {
    if (sparse()) return listed_;
    const int token =
        params_.by_heads.quotient(place_in_team(params_) * params_.block_queries + index);
    const uint64_t seen = lowest_bits(keys_left_ - max(params_.args.q_tokens - 1 - token, 0));
    if constexpr (kLoading != Loading::groups) return seen;

    // The keys of a group that is not full lie at its end.
    const uint64_t in_place = lowest_bits(keys_left_ & -kGroupRows);
    return (seen & in_place) | (seen & ~in_place) << (-keys_left_ & (kGroupRows - 1));
  }

 private:
  static __device__ uint64_t lowest_bits(int count) {
    return count >= kTileKeys ? ~uint64_t{0} : (uint64_t{1} << max(count, 0)) - 1;
  }
  __device__ bool sparse() const { return kLoading != Loading::groups && params_.args.sparse; }

  const Params& params_;
  int keys_left_;
  int slots_[2] = {};
  uint64_t listed_ = 0;
};

// One thread's share of one query's softmax, in base 2.
struct RunningSoftmax {
  // The top only moves when a weight would pass 2^kSlack, so that most tiles need no rescaling, and
  // no thread needs to learn another's highest score.
  static constexpr int kSlack = 8;
  __device__ float exponent(float product, float score_factor) const {
    return fmaf(product, score_factor, -top);
  }

  // Takes a tile's highest score, and returns the factor for everything summed so far.
  __device__ float admit(float highest) {
    const float previous = top;
    top = fmaxf(top, highest);
    const float rescale = fast_exp2(previous - top);
    sum *= rescale;
    return rescale;
  }

  __device__ float weight(float product, float score_factor) const {
    return fast_exp2(exponent(product, score_factor));
  }

  // By one thread, once `sum` is that of all. Writes the LSE (that of a split row to `own_lse`, if
  // given), and returns the output's factor.
  __device__ float finish(const Params& params, const Piece& piece, int index,
                          float* own_lse = nullptr) const {
    const BlockQuery mine(params, piece.row, index);
    if (!mine.exists) return 0.0f;
    const float lse = top + __log2f(sum);
    const float norm = sum == 0.0f ? 0.0f : __fdividef(1.0f, sum);
    if (piece.slot != kNone) {
      *(own_lse != nullptr ? own_lse : partial_lse(params.schedule, piece.slot, mine.in_row)) = lse;
      return norm;
    }
    const Destination destination(params.args, mine.query);
    destination.write_lse(lse);
    return norm * destination.share_beside_sink(lse);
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
