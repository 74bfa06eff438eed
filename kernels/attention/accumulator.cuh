// One warp's online softmax over its tiles of keys.
#pragma once

#include "attention/bias.cuh"
#include "attention/operands.cuh"
#include "attention/selection.cuh"

namespace kvgate::kernels::attention {

// What a warp leaves in its ring once it has seen all its keys.
template <class C>
struct WarpResult {
  float out[C::kQueries][C::kValueDim + 4];  // The padding avoids bank conflicts.
  float lse[C::kQueries];                    // In base 2.
};

// One warp's shared memory.
template <class C>
union WarpMemory {
  char ring[C::kRingBytes];
  WarpResult<C> result;
};

template <class C>
__device__ WarpMemory<C>& warp_memory(int warp) {
  static_assert(sizeof(WarpMemory<C>) == C::kRingBytes);
  return (&dynamic_shared<WarpMemory<C>>())[warp];
}

template <class C>
class Accumulator {
 public:
  // The warp's queries begin with number `first`. `scale` takes a product of true Q and stored K to
  // a score.
  __device__ Accumulator(const Params& params, const Piece& piece, const Segment& segment,
                         int kv_head, int first, const Queries<C>& queries, float scale)
      : params_(params), piece_(piece), kv_head_(kv_head), first_(first), queries_(queries) {
    const AttentionArgs& args = params.args;
    scale *= args.softcap != 0.0f ? params.inverse_softcap : kLog2e;
    for_each_column([&](Column& column, int n, int j) {
      const int index = fragment_column() + j;
      const Query query(params, kv_head, first + n * 8 + index);
      column.scale = scale * __shfl_sync(kAllLanes, queries.factor[n], 4 * index);
      column.keys =
          query.token < segment.tokens.count ? segment.visible(args, query.token) : KeyRange{};
    });
  }

  // Takes in keys `key` to `end`. Their tiles are at `stage`, and at the same place in the rings of
  // the following warps.
  __device__ void add_keys(uint32_t stage, int key, int end) {
#pragma unroll 1
    for (; key < end; key += C::kKeys, stage += C::kRingBytes) {
      Scores scores;
      multiply_keys(scores, stage);
      scale_and_mask(scores, key);
      raise_maxima(scores);
      add_values(scores, stage + C::Tile::kBytes);
    }
  }

  __device__ void store(WarpResult<C>& result, float v_scale) {
    for_each_column([&](Column& column, int n, int j) {
      const int query = n * 8 + fragment_column() + j;
#pragma unroll
      for (int lanes = 4; lanes < kWarpSize; lanes *= 2) {
        column.sum += __shfl_xor_sync(kAllLanes, column.sum, lanes);
      }
      if (fragment_row() == 0) result.lse[query] = column.maximum + __log2f(column.sum);
      const float factor =
          column.sum == 0.0f ? 0.0f : __fdividef(v_scale / C::kPrescale, column.sum);
#pragma unroll
      for (int step = 0; step < C::kValueSteps; ++step) {
        result.out[query][16 * step + value_dim<C>(0)] = weighted_[step][n][j] * factor;
        result.out[query][16 * step + value_dim<C>(1)] = weighted_[step][n][2 + j] * factor;
      }
    });
  }

 private:
  using Column = LaneSoftmax;

  using Scores = float[C::kKeySteps][C::kQuerySteps][4];

  template <class Visit>
  __device__ void for_each_column(Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * C::kQuerySteps; ++i) visit(columns_[i], i / 2, i % 2);
  }

  // Calls visit(score, column, key less the first).
  template <class Visit>
  __device__ void for_each_score(Scores& scores, Visit visit) {
    for_each_column([&](Column& column, int n, int j) {
#pragma unroll
      for (int row = 0; row < 2 * C::kKeySteps; ++row) {
        visit(scores[row / 2][n][row % 2 * 2 + j], column, 8 * row + fragment_row());
      }
    });
  }

  // Even and odd steps sum apart, which halves the chain of dependent instructions.
  __device__ void multiply_keys(Scores& scores, uint32_t tile) const {
#pragma unroll
    for (int m = 0; m < C::kKeySteps; ++m) {
      float chains[2][C::kQuerySteps][4] = {};
      for_each_k_operand<C>(tile, m * 16, [&](int step, uint4 k) {
#pragma unroll
        for (int n = 0; n < C::kQuerySteps; ++n) {
          mma_16x8x16<typename C::Operand>(chains[step % 2][n], k, queries_.operand[n][step]);
        }
      });
#pragma unroll
      for (int i = 0; i < 4 * C::kQuerySteps; ++i) {
        scores[m][i / 4][i % 4] = chains[0][i / 4][i % 4] + chains[1][i / 4][i % 4];
      }
    }
  }

  __device__ void scale_and_mask(Scores& scores, int first_key) {
    for_each_score(scores, [](float& score, Column& column, int) { score *= column.scale; });
    if (params_.args.softcap != 0.0f) {
      const float cap = params_.args.softcap * kLog2e;
      for_each_score(scores, [&](float& score, Column&, int) { score = cap * tanhf(score); });
    }
    if (Bias::reaches(params_, piece_, first_key + C::kKeys)) add_bias(scores, first_key);
    if (selects<C>(params_)) {
      const uint32_t hidden = unselected_keys<C::kKeys>(params_, piece_, kv_head_, first_key);
      for_each_score(scores, [&](float& score, Column&, int key) {
        if ((hidden >> key & 1) != 0) score = -INFINITY;
      });
    }
    for_each_score(scores, [&](float& score, Column& column, int key) {
      if (!column.keys.has(first_key + key)) score = -INFINITY;
    });
  }

  __device__ void add_bias(Scores& scores, int first_key) {
    for_each_column([&](Column&, int n, int j) {
      const int index = not_hoisted(first_) + n * 8 + fragment_column() + j;
      const Bias bias(params_, piece_, Query(params_, kv_head_, index));
#pragma unroll
      for (int row = 0; row < 2 * C::kKeySteps; ++row) {
        float& score = scores[row / 2][n][row % 2 * 2 + j];
        score = bias.apply(score, first_key + 8 * row + fragment_row());
      }
    });
  }

  // After the first few tiles a maximum seldom rises, and one vote is all that this costs.
  __device__ void raise_maxima(Scores& scores) {
    bool rises = false;
    for_each_score(scores,
                   [&](float score, Column& column, int) { rises |= score > column.maximum; });
    if (!__any_sync(kAllLanes, rises)) return;

    for_each_column([&](Column& column, int n, int j) {
      float maximum = column.maximum;
#pragma unroll
      for (const auto& step : scores) maximum = fmaxf(maximum, fmaxf(step[n][j], step[n][2 + j]));
#pragma unroll
      for (int lanes = 4; lanes < kWarpSize; lanes *= 2) {
        maximum = fmaxf(maximum, __shfl_xor_sync(kAllLanes, maximum, lanes));
      }
      const float factor = fast_exp2(column.maximum - maximum);
      column.maximum = maximum;
      column.sum *= factor;
#pragma unroll
      for (auto& step : weighted_) {
        step[n][j] *= factor;
        step[n][2 + j] *= factor;
      }
    });
  }

  __device__ void add_values(Scores& scores, uint32_t tile) {
    using Operand = typename C::Operand;
    for_each_score(scores, [](float& score, Column& column, int) {
      const float weight = fast_exp2(score - column.maximum);
      column.sum += weight;
      score = weight * C::kPrescale;
    });
#pragma unroll
    for (int m = 0; m < C::kKeySteps; ++m) {
      uint2 weights[C::kQuerySteps];
#pragma unroll
      for (int n = 0; n < C::kQuerySteps; ++n) {
        const float (&p)[4] = scores[m][n];
        weights[n] = {transpose_matrix(pack_pair<Operand>(p[0], p[1])),
                      transpose_matrix(pack_pair<Operand>(p[2], p[3]))};
      }
      for_each_v_operand<C>(tile, m * 16, [&](int step, uint4 v) {
#pragma unroll
        for (int n = 0; n < C::kQuerySteps; ++n)
          mma_16x8x16<Operand>(weighted_[step][n], v, weights[n]);
      });
    }
  }

  const Params& params_;
  const Piece& piece_;
  int kv_head_;
  int first_;
  const Queries<C>& queries_;
  Column columns_[2 * C::kQuerySteps];
  float weighted_[C::kValueSteps][C::kQuerySteps][4] = {};
};

}  // namespace kvgate::kernels::attention
