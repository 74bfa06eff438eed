// A crew's softmax. Its warps' partial scores meet in shared memory, where each warp turns those of
// an octet of queries into weights for all of them.
#pragma once

#include <cfloat>

#include "attention/output.cuh"
#include "mma/mla/loader.cuh"

namespace kvgate::kernels::mma::mla {

// An octet is the upper or the lower 8 rows of a matrix instruction. Values stay in the lane that
// has them there: lane l has query l / 4, and the keys of own_key().
template <class F, int kOctets>
struct alignas(16) Exchange {
  float2 partial_scores[kOctets][kCrewWarps][2][kWarpSize];
  uint32_t weights[weight_sets(F::kKeys)][kOctets / 2][4][kWarpSize];  // Matrices, for ldmatrix.
  float rescale[kOctets][8];  // For the sums so far, before this tile is added.
  float norm[kOctets][8];     // For the final sums.
  Sight sights[kOctets][8];
};

// One lane's share of one query's softmax, in base 2.
template <class F, int kOctets>
class Softmax {
 public:
  // The crew's queries begin with number `first`. The block must meet before the first tile.
  __device__ Softmax(const Params& params, const Piece& piece, const Row& row, int first, int octet,
                     Exchange<F, kOctets>& exchange)
      : params_(params),
        piece_(piece),
        exchange_(exchange),
        first_(first),
        octet_(octet),
        factor_(params.args.scale * kLog2e * params.args.q_scale.of(0) *
                params.args.k.scale.of(0)) {
    const AttentionArgs& args = params.args;
    if constexpr (F::kKeys == Keys::plain_fp8) factor_ *= F::shortfall(params) / F::kQueryBoost;
    if (args.sparse || (args.q_tokens == 1 && args.tree_mask == nullptr)) return;
    const int begin = piece.first_tile * kTileKeys;
    common_tiles_ = max(piece.length - args.q_tokens - begin, 0) / kTileKeys;
    if (octet < kOctets && fragment_column() == 0)
      exchange.sights[octet][fragment_row()] =
          Query(params, row, number()).sight(args, piece.length, begin);
  }

  // Makes a tile's weights on the guess that no maximum must move, and says whether one must. Most
  // tiles then pay for no exchange between lanes. Tiles count from the piece's first.
  __device__ bool guess(Stage<F> stage, int tile) {
    total_ = publish(exponents(stage, tile, top_), stage);
    return total_ > (1 << kSlack);
  }
  __device__ void keep_guess() { sum_ += total_; }

  // Makes them again, under the true maxima.
  __device__ void correct(Stage<F> stage, int tile) {
    const float4 s = exponents(stage, tile, 0);
    float high = fmaxf(fmaxf(s.x, s.y), fmaxf(s.z, s.w));
    high = fmaxf(high, __shfl_xor_sync(kAllLanes, high, 1));
    high = fmaxf(fmaxf(high, top_), __shfl_xor_sync(kAllLanes, high, 2));
    const float rescale = fast_exp2(top_ - high);
    if (fragment_column() == 0) exchange_.rescale[octet_][fragment_row()] = rescale;
    top_ = high;
    sum_ = fmaf(sum_, rescale, publish({s.x - high, s.y - high, s.z - high, s.w - high}, stage));
  }

  // Writes the LSE, or this piece's part of it, and the norm.
  __device__ void finish(const Row& row) {
    const AttentionArgs& args = params_.args;
    sum_ += __shfl_xor_sync(kAllLanes, sum_, 1);
    sum_ += __shfl_xor_sync(kAllLanes, sum_, 2);
    const Query query(params_, row, number());
    if (fragment_column() != 0 || !query.exists()) return;
    attention::Partial<1> result{{{sum_ == 0.0f ? 0.0f : __fdividef(1.0f, sum_)}},
                                 top_ + __log2f(sum_)};
    if (piece_.slot == kNone) {
      result = attention::with_sink(args, query.head, result);
      attention::write_lse(args, query.request, query.token, query.head, result.lse);
    } else {
      *partial_lse(params_.schedule, piece_.slot, number()) = result.lse;
    }
    exchange_.norm[octet_][fragment_row()] = result.quads[0].x * args.k.scale.of(0);
  }

 private:
  // Of the query, in the row.
  __device__ int number() const { return first_ + 8 * octet_ + not_hoisted(fragment_row()); }

  // The scores of this lane's keys, less `top`.
  __device__ float4 exponents(Stage<F> stage, int tile, float top) const {
    uint32_t visible = reinterpret_cast<const uint32_t*>(stage.notes.exists)[lane_index() % 4];
    if (tile >= common_tiles_) visible = among_drafts(visible, tile);
    const auto add = [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; };
    const auto gather = [&](int half) {
      const auto part = [&](int warp) {
        return exchange_.partial_scores[octet_][warp][half][lane_index()];
      };
      return add(add(part(0), part(1)), add(part(2), part(3)));
    };
    const float2 low = gather(0), high = gather(1);
    const auto exponent = [&](int i, float product) {
      return (visible >> 8 * i & 1) != 0 ? fmaf(product, factor_, -top) : -INFINITY;
    };
    return {exponent(0, low.x), exponent(1, low.y), exponent(2, high.x), exponent(3, high.y)};
  }

  // Near the end of a row, each query token has keys of its own.
  __device__ uint32_t among_drafts(uint32_t bytes, int tile) const {
    const unsigned lane = not_hoisted(static_cast<int>(threadIdx.x)) & (kWarpSize - 1);
    const Sight sight = exchange_.sights[octet_][lane / 4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      bytes &= ~(sight.hides(params_.args, tile * kTileKeys + own_key(i, lane)) ? 1U << 8 * i : 0);
    return bytes;
  }

  // Leaves the weights for the crew, and returns their sum.
  __device__ float publish(float4 exponents, Stage<F> stage) {
    const float weights[] = {fast_exp2(exponents.x), fast_exp2(exponents.y), fast_exp2(exponents.z),
                             fast_exp2(exponents.w)};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float low = weights[2 * half] * F::kWeightBoost;
      const float high = weights[2 * half + 1] * F::kWeightBoost;
      const auto store = [&](int set, float first, float second) {
        exchange_.weights[set][octet_ / 2][2 * half + octet_ % 2][lane_index()] =
            pack_pair<typename F::Element>(first, second);
      };
      if constexpr (F::kKeys == Keys::packed_656) {
        const float4 a = stage.notes.scales[own_place(2 * half)];
        const float4 b = stage.notes.scales[own_place(2 * half + 1)];
        store(0, low * a.x, high * b.x);
        store(1, low * a.y, high * b.y);
        store(2, low * a.z, high * b.z);
        store(3, low * a.w, high * b.w);
      } else {
        store(0, low, high);
      }
    }
    return (weights[0] + weights[1]) + (weights[2] + weights[3]);
  }

  const Params& params_;
  const Piece& piece_;
  Exchange<F, kOctets>& exchange_;
  int first_;
  int octet_;
  int common_tiles_ = INT32_MAX;  // Every query sees all keys of the piece's first so many tiles.
  float factor_;
  float top_ = -FLT_MAX;  // Finite, so that a masked score less this is not NaN.
  float sum_ = 0.0f;      // Over this lane's keys only.
  float total_ = 0.0f;    // Of the last guess.
};

}  // namespace kvgate::kernels::mma::mla
