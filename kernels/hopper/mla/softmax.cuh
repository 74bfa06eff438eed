// What the transposed and the wide kernel share: masks and the running softmax.
#pragma once

#include <cfloat>
#include <cstdint>

#include "hopper/mla/pipeline.cuh"
#include "hopper/mla/queries.cuh"
#include "ptx/sm80/convert.cuh"
#include "split/merge.cuh"

namespace kvgate::kernels::hopper::mla {

// Which keys of a tile each query sees.
template <Loading kLoading>
class TileMask {
 public:
  // Once the tile has been loaded.
  __device__ TileMask(const Params& params, const Piece& piece, int tile, const uint64_t& existing)
      : params_(params), piece_(piece), keys_left_(piece.length - tile * kTileKeys) {
    if constexpr (kLoading != Loading::groups) existing_ = existing;
  }

  __device__ bool hides_any() const {
    return keys_left_ - params_.uneven_keys < kTileKeys || existing_ != ~uint64_t{0};
  }

  // A bit per row of the tile, for the block's query of this index.
  __device__ uint64_t seen_by(int index) const {
    const AttentionArgs& args = params_.args;
    if (kLoading != Loading::groups && params_.uneven_keys == 0) return existing_;
    const int in_row = place_in_team(params_) * params_.block_queries + not_hoisted(index);
    const int token = min(params_.by_heads.quotient(in_row), args.q_tokens - 1);
    const uint64_t seen = args.tree_mask != nullptr
                              ? seen_in_tree(token)
                              : lowest_bits(keys_left_ - (args.q_tokens - 1 - token));
    if constexpr (kLoading != Loading::groups) return seen;

    // The keys of a group that is not full lie at its end.
    const uint64_t in_place = lowest_bits(keys_left_ & -kGroupRows);
    return (seen & in_place) | (seen & ~in_place) << (-keys_left_ & (kGroupRows - 1));
  }

 private:
  static __device__ uint64_t lowest_bits(int count) {
    return count >= kTileKeys ? ~uint64_t{0} : (uint64_t{1} << max(count, 0)) - 1;
  }

  __device__ uint64_t seen_in_tree(int token) const {
    const int tokens = params_.args.q_tokens, first_draft = keys_left_ - tokens;
    if (piece_.length - tokens + token < 0) return 0;
    const uint8_t* mask = params_.args.tree_mask + (int64_t{piece_.row} * tokens + token) * tokens;
    uint64_t seen = lowest_bits(first_draft);
#pragma unroll 1
    for (int key = max(first_draft, 0); key < min(keys_left_, kTileKeys); ++key)
      seen |= uint64_t{__ldg(mask + (key - first_draft)) != 0} << key;
    return seen;
  }

  const Params& params_;
  const Piece& piece_;
  int keys_left_;
  uint64_t existing_ = ~uint64_t{0};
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
