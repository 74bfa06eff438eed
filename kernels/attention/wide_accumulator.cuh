// The wide kernel's online softmax. A thread holds two queries, and two neighbouring keys or dims
// of every eight.
#pragma once

#include "attention/bias.cuh"
#include "attention/operands.cuh"
#include "attention/output.cuh"
#include "attention/selection.cuh"
#include "split/merge.cuh"

namespace kvgate::kernels::attention {

template <class C>
class WideAccumulator {
 public:
  using Scores = float[C::kTileKeys / 2];
  using Weights = uint4[C::kTileKeys / 16];

  // The warp's queries begin with number `first`. `scale` takes a product of true Q and stored K to
  // a score.
  __device__ WideAccumulator(const Params& params, const Piece& piece, const Segment& segment,
                             int kv_head, int first, const Queries<C>& queries, float scale)
      : params_(params),
        piece_(piece),
        kv_head_(kv_head),
        first_(first),
        cap_(params.args.softcap * kLog2e) {
    const AttentionArgs& args = params.args;
    scale *= args.softcap != 0.0f ? params.inverse_softcap : kLog2e;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      // A query that does not exist is zero and is never written, so it may see what the last does.
      const int token = params.group.quotient(first + r * 8 + fragment_row());
      rows_[r] = {scale * queries.factor[r],
                  segment.visible(args, min(token, segment.tokens.count - 1))};
    }
  }

  // Turns the products with the keys from `first_key` on into the second product's operand.
  __device__ void weigh(Scores& scores, int first_key, Weights& weights) {
    for_each(scores, [](float& score, LaneSoftmax& row, int) { score *= row.scale; });
    if (cap_ != 0.0f)
      for_each(scores, [&](float& score, LaneSoftmax&, int) { score = cap_ * tanhf(score); });
    if (Bias::reaches(params_, piece_, first_key + C::kTileKeys)) add_bias(scores, first_key);
    if (selects<C>(params_)) hide_unselected(scores, first_key);
    const int last_key = first_key + C::kTileKeys - 1;
    const auto sees_all = [&](const LaneSoftmax& row) {
      return row.keys.has(first_key) && row.keys.has(last_key);
    };
    if (!sees_all(rows_[0]) || !sees_all(rows_[1])) {
      for_each(scores, [&](float& score, LaneSoftmax& row, int key) {
        if (!row.keys.has(first_key + fragment_column() + key)) score = -INFINITY;
      });
    }
    raise_maxima(scores);
    for_each(scores, [](float& score, LaneSoftmax& row, int) {
      const float weight = fast_exp2(score - row.maximum);
      row.sum += weight;
      score = weight * C::kPrescale;
    });
#pragma unroll
    for (int step = 0; step < C::kTileKeys / 16; ++step) {
      const auto pair = [&](int i) {
        return pack_pair<typename C::Operand>(scores[8 * step + i], scores[8 * step + i + 1]);
      };
      weights[step] = {pair(0), pair(2), pair(4), pair(6)};
    }
  }

  // Writes the output, or this piece's part of it.
  __device__ void store(float v_scale) {
    const Params& params = params_;
    const Segment segment(params, piece_);
    const int slot = piece_.slot;
    const AttentionArgs& args = params.args;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float sum = rows_[r].sum;
      sum += __shfl_xor_sync(kAllLanes, sum, 1);
      sum += __shfl_xor_sync(kAllLanes, sum, 2);
      const float lse = rows_[r].maximum + __log2f(sum);
      const float norm = sum == 0.0f ? 0.0f : __fdividef(v_scale / C::kPrescale, sum);
      const Query query(params, kv_head_, first_ + r * 8 + fragment_row());
      const bool exists = query.token < segment.tokens.count;
      const bool writes_lse = exists && fragment_column() == 0;
      if (slot == kNone) {
        const int token = segment.tokens.first + query.token;
        const auto whole = with_sink(args, query.head, Partial<1>{{{norm}}, lse});
        if (writes_lse) write_lse(args, segment.request, token, query.head, whole.lse);
        auto* out = static_cast<uint16_t*>(args.out.data) +
                    args.out.offset(segment.request, token, query.head);
        if (args.out.dtype == KVGATE_F16) {
          store_rounded<__half>(out, exists, r, whole.quads[0].x);
        } else {
          store_rounded<__nv_bfloat16>(out, exists, r, whole.quads[0].x);
        }
      } else if (exists) {
        const int number = query.token * args.heads + query.head;
        if (writes_lse) *partial_lse(params.schedule, slot, number) = lse;
        float* out = partial_out(params.schedule, slot, number) + fragment_column();
#pragma unroll
        for (int i = 0; i < C::kValueDim / 8; ++i) {
          *reinterpret_cast<float2*>(out + 8 * i) = {sums[4 * i + 2 * r] * norm,
                                                     sums[4 * i + 2 * r + 1] * norm};
        }
      }
    }
  }

  float sums[C::kValueDim / 2] = {};

 private:
  // Calls visit(value, row, column less the lane's first).
  template <int kCount, class Visit>
  __device__ void for_each(float (&values)[kCount], Visit visit) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) visit(values[i], rows_[i / 2 % 2], i / 4 * 8 + i % 2);
  }

  __device__ void add_bias(Scores& scores, int first_key) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int index = not_hoisted(first_) + r * 8 + fragment_row();
      const Bias bias(params_, piece_, Query(params_, kv_head_, index));
#pragma unroll
      for (int i = 0; i < C::kTileKeys / 4; ++i) {
        float& score = scores[i / 2 * 4 + 2 * r + i % 2];
        score = bias.apply(score, first_key + fragment_column() + i / 2 * 8 + i % 2);
      }
    }
  }

  __device__ void hide_unselected(Scores& scores, int first_key) const {
    constexpr int kKeys = C::kTileKeys < kWarpSize ? C::kTileKeys : kWarpSize;
#pragma unroll
    for (int first = 0; first < C::kTileKeys; first += kKeys) {
      const uint32_t hidden = unselected_keys<kKeys>(params_, piece_, kv_head_, first_key + first);
      if (hidden == 0) continue;
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) {
        if ((hidden >> fragment_column() >> (i / 4 * 8 + i % 2) & 1) != 0)
          scores[first / 2 + i] = -INFINITY;
      }
    }
  }

  // A maximum moves only once a weight would pass 2^kSlack, which FP16 has little room for. So on
  // most tiles, one vote is all that this costs.
  __device__ void raise_maxima(const Scores& scores) {
    float highs[] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < C::kTileKeys / 2; ++i) highs[i % 4] = fmaxf(highs[i % 4], scores[i]);
    const float own[] = {fmaxf(highs[0], highs[1]), fmaxf(highs[2], highs[3])};
    constexpr float kSlack = C::kPrescale == 1 ? 8 : 1;
    const auto outgrows = [&](int r) { return own[r] - rows_[r].maximum > kSlack; };
    if (!__any_sync(kAllLanes, outgrows(0) || outgrows(1))) return;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      LaneSoftmax& row = rows_[r];
      float maximum = fmaxf(own[r], row.maximum);
      maximum = fmaxf(maximum, __shfl_xor_sync(kAllLanes, maximum, 1));
      maximum = fmaxf(maximum, __shfl_xor_sync(kAllLanes, maximum, 2));
      const float factor = fast_exp2(row.maximum - maximum);
      row.maximum = maximum;
      row.sum *= factor;
#pragma unroll
      for (int i = 0; i < C::kValueDim / 4; ++i) sums[i / 2 * 4 + 2 * r + i % 2] *= factor;
    }
  }

  // Four lanes trade their values, so that each writes 16 bytes.
  template <class Element>
  __device__ void store_rounded(uint16_t* out, bool exists, int r, float factor) const {
    const auto pair = [&](int i) {
      return pack_pair<Element>(sums[4 * i + 2 * r] * factor, sums[4 * i + 2 * r + 1] * factor);
    };
#pragma unroll
    for (int i = 0; i < C::kValueDim / 8; i += 4) {
      const uint4 chunk = transpose_quad({pair(i), pair(i + 1), pair(i + 2), pair(i + 3)});
      if (exists) reinterpret_cast<uint4*>(out)[i + lane_index() % 4] = chunk;
    }
  }

  const Params& params_;
  const Piece& piece_;
  int kv_head_;
  int first_;
  float cap_;
  LaneSoftmax rows_[2];
};

}  // namespace kvgate::kernels::attention
