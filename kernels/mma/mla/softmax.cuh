// A crew's softmax. Its warps' partial scores meet in shared memory, where each warp turns those of
// an octet of queries into weights for all of them.
#pragma once

#include <cfloat>

#include "attention/output.cuh"
#include "mma/mla/loader.cuh"

namespace kvgate::kernels::mma::mla {

// An octet is the upper or the lower 8 rows of a matrix instruction. Values stay in the lane that
// has them there: lane l has query l / 4, and the keys of Tile::own_key().
struct Octet {
  float4 partial_scores[kCrewWarps][kWarpSize];
  float4 weights[kWarpSize];
  float rescale[8];  // For the sums so far, before this tile is added.
  float norm[8];     // For the final sums.
};

// One lane's share of one query's softmax, in base 2.
template <class F>
class Softmax {
 public:
  __device__ Softmax(const Params& params, const Piece& piece, const Row& row, int number)
      : params_(params),
        piece_(piece),
        number_(number),
        end_(Query(params, row, number).end_of_keys(params.args, piece.length)),
        factor_(params.args.scale * kLog2e * params.args.q_scale.of(0) *
                params.args.k.scale.of(0)) {
    if constexpr (F::kKeys == Keys::plain_fp8) factor_ *= F::shortfall(params) / F::kQueryBoost;
  }

  static __device__ float4 gather(const Octet& octet) {
    float4 sum = octet.partial_scores[0][lane_index()];
#pragma unroll
    for (int warp = 1; warp < kCrewWarps; ++warp) {
      const float4 part = octet.partial_scores[warp][lane_index()];
      sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
    }
    return sum;
  }

  // A bit for each of this lane's keys of a tile.
  __device__ int visible(const Stage<F>& stage, int first_key) const {
    int bits = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int key = Tile<F>::own_key(i);
      bits |= (stage.exists[key] & int{first_key + key < end_}) << i;
    }
    return params_.args.tree_mask != nullptr ? within_tree(bits, first_key) : bits;
  }

  __device__ void weigh(float4 products, int visible, Octet& octet) {
    float scores[] = {products.x, products.y, products.z, products.w};
#pragma unroll
    for (int i = 0; i < 4; ++i)
      scores[i] = (visible >> i & 1) != 0 ? scores[i] * factor_ : -INFINITY;

    // Most tiles move no maximum, and one vote is all that they pay.
    float high = fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3]));
    float rescale = 1.0f;
    if (__any_sync(kAllLanes, high > top_ + kSlack)) {
      high = fmaxf(high, __shfl_xor_sync(kAllLanes, high, 1));
      high = fmaxf(fmaxf(high, top_), __shfl_xor_sync(kAllLanes, high, 2));
      rescale = fast_exp2(top_ - high);
      top_ = high;
    }
#pragma unroll
    for (float& score : scores) score = fast_exp2(score - top_);
    sum_ = fmaf(sum_, rescale, (scores[0] + scores[1]) + (scores[2] + scores[3]));
    octet.weights[lane_index()] = {scores[0] * F::kWeightBoost, scores[1] * F::kWeightBoost,
                                   scores[2] * F::kWeightBoost, scores[3] * F::kWeightBoost};
    if (fragment_column() == 0) octet.rescale[fragment_row()] = rescale;
  }

  // Writes the LSE, or this piece's part of it, and the norm.
  __device__ void finish(const Row& row, Octet& octet) {
    const AttentionArgs& args = params_.args;
    sum_ += __shfl_xor_sync(kAllLanes, sum_, 1);
    sum_ += __shfl_xor_sync(kAllLanes, sum_, 2);
    const Query query(params_, row, number_);
    if (fragment_column() != 0 || !query.exists()) return;
    attention::Partial<1> result{{{sum_ == 0.0f ? 0.0f : __fdividef(1.0f, sum_)}},
                                 top_ + __log2f(sum_)};
    if (piece_.slot == kNone) {
      result = attention::with_sink(args, query.head, result);
      attention::write_lse(args, query.request, query.token, query.head, result.lse);
    } else {
      *partial_lse(params_.schedule, piece_.slot, number_) = result.lse;
    }
    octet.norm[fragment_row()] = result.quads[0].x * args.k.scale.of(0);
  }

 private:
  __device__ int within_tree(int bits, int first_key) const {
    const AttentionArgs& args = params_.args;
    if (first_key + kTileKeys + args.q_tokens <= piece_.length) return bits;
    const Query query(params_, Row(params_, piece_.row), number_);
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
      if ((bits >> i & 1) != 0 && query.masks(args, piece_.length, first_key + Tile<F>::own_key(i)))
        bits ^= 1 << i;
    }
    return bits;
  }

  const Params& params_;
  const Piece& piece_;
  int number_;  // Of the query, in the row.
  int end_;
  float factor_;
  float top_ = -FLT_MAX;  // Finite, so that a masked score less this is not NaN.
  float sum_ = 0.0f;      // Over this lane's keys only.
};

}  // namespace kvgate::kernels::mma::mla
