// Q, K and V as operands of the matrix instruction. Keys take its 16-wide side and the few queries
// its 8-wide side, so both products are transposed: S' = K Q' and O' = V' P'.
#pragma once

#include "attention/config.cuh"
#include "gpu/half_range.cuh"
#include "ptx/sm80/convert.cuh"
#include "ptx/sm80/mma.cuh"

namespace kvgate::kernels::attention {

// Four FP8 values as two pairs of FP16, exactly.
template <class C>
__device__ uint2 widen(uint32_t bytes) {
  if constexpr (C::kCache == KVGATE_E5M2) {
    return {__byte_perm(bytes, 0, 0x1404), __byte_perm(bytes, 0, 0x3424)};
  } else {
    return C::Target::widen_neighbours(bytes);
  }
}
// The same, with bytes 0 and 2 in one pair and bytes 1 and 3 in the other.
template <class C>
__device__ uint2 widen_alternate(uint32_t bytes) {
  if constexpr (C::kCache == KVGATE_E5M2) {
    return widen<C>(__byte_perm(bytes, 0, 0x3120));
  } else {
    return C::Target::widen_alternate(bytes);
  }
}

// Calls use(step, operand) for each 16 dims of the 16 keys from `key` on. From an FP8 cache a lane
// gets four dims in a row, not two pairs 8 apart; Queries loads Q to match.
template <class C, class Use>
__device__ void for_each_k_operand(uint32_t tile, int key, Use use) {
#pragma unroll
  for (int pair = 0; pair < C::kDim * C::kElementBytes / 32; ++pair) {
    const uint4 m = load_matrices(tile + C::Tile::down_then_across(key, 2 * pair));
    if constexpr (C::kFp8) {
      const auto operand = [](uint32_t upper_keys, uint32_t lower_keys) {
        const uint2 upper = widen<C>(upper_keys);
        const uint2 lower = widen<C>(lower_keys);
        return uint4{upper.x, lower.x, upper.y, lower.y};
      };
      use(2 * pair, operand(m.x, m.y));
      use(2 * pair + 1, operand(m.z, m.w));
    } else {
      use(pair, m);
    }
  }
}

// The same for V, transposed. ldmatrix moves FP8 in pairs of dims, which value_dim accounts for.
template <class C, class Use>
__device__ void for_each_v_operand(uint32_t tile, int key, Use use) {
#pragma unroll
  for (int pair = 0; pair < C::kValueDim * C::kElementBytes / 32; ++pair) {
    if constexpr (C::kFp8) {
      const uint4 m = load_matrices_transposed(tile + C::Tile::down_then_across(key, 2 * pair));
      const auto operand = [](uint32_t early_keys, uint32_t late_keys) {
        const uint2 early = widen_alternate<C>(early_keys);
        const uint2 late = widen_alternate<C>(late_keys);
        return uint4{early.x, early.y, late.x, late.y};
      };
      use(2 * pair, operand(m.x, m.y));
      use(2 * pair + 1, operand(m.z, m.w));
    } else {
      use(pair, load_matrices_transposed(tile + C::Tile::across_then_down(key, 2 * pair)));
    }
  }
}

// Which of a step's 16 dims is in this lane's upper (0) or lower (1) row of the output.
template <class C>
__device__ int value_dim(int row) {
  return C::kFp8 ? 2 * fragment_row() + row : fragment_row() + 8 * row;
}

// One warp's queries, in registers. Those past the request's last are zeros.
template <class C>
struct Queries {
  // Only starts the loads, so that the caller can queue K and V before convert() waits for them.
  __device__ Queries(const Params& params, const Segment& segment, int kv_head, int first) {
    const HeadRows& q = params.args.q;
#pragma unroll
    for (int n = 0; n < C::kQuerySteps; ++n) {
      const Query query(params, kv_head, first + n * 8 + fragment_row());
      const int64_t row = q.offset(segment.request, segment.tokens.first + query.token, query.head);
#pragma unroll
      for (uint2& step : operand[n]) step = {};
      if (query.token < segment.tokens.count) load_row(operand[n], q, row);
    }
  }

  // Brings Q to the operands' type.
  __device__ void convert(kvgate_dtype dtype) {
#pragma unroll
    for (int n = 0; n < C::kQuerySteps; ++n) {
      factor[n] = 1.0f;
      if constexpr (C::kFp8) {
        if (dtype == KVGATE_BF16) {
          factor[n] = rescale_to_half(operand[n]);
        } else if (dtype == C::kCache) {
#pragma unroll
          for (uint2& step : operand[n]) step = widen<C>(step.x);
          factor[n] = C::kShortfall;
        }
      }
    }
  }

  uint2 operand[C::kQuerySteps][C::kDimSteps];
  float factor[C::kQuerySteps];  // The true query of this lane's row is the operand times this.

 private:
  using Steps = uint2[C::kDimSteps];

  __device__ static void load_row(Steps& row, const HeadRows& q, int64_t offset) {
    const auto* halves = static_cast<const uint16_t*>(q.data) + offset;
    const int part = lane_index() % 4;
    if constexpr (!C::kFp8) {
      const auto* pairs = reinterpret_cast<const uint32_t*>(halves) + part;
#pragma unroll
      for (int i = 0; i < C::kDimSteps; ++i)
        row[i] = {__ldg(pairs + 8 * i), __ldg(pairs + 8 * i + 4)};
    } else if (q.dtype == C::kCache) {
      const auto* quads =
          reinterpret_cast<const uint32_t*>(static_cast<const char*>(q.data) + offset) + part;
#pragma unroll
      for (int i = 0; i < C::kDimSteps; ++i) row[i].x = __ldg(quads + 4 * i);
    } else {
      const auto* quads = reinterpret_cast<const uint2*>(halves) + part;
#pragma unroll
      for (int i = 0; i < C::kDimSteps; ++i) row[i] = __ldg(quads + 4 * i);
    }
  }

  // Returns the factor that undoes the scaling.
  __device__ static float rescale_to_half(Steps& row) {
    HalfRange own;
#pragma unroll
    for (const uint2& step : row) own.cover(step.x, step.y);
    uint32_t exponent = own.exponent();
    exponent = max(exponent, __shfl_xor_sync(kAllLanes, exponent, 1));
    const HalfRange range(max(exponent, __shfl_xor_sync(kAllLanes, exponent, 2)));
#pragma unroll
    for (uint2& step : row) step = {range.fit(step.x), range.fit(step.y)};
    return range.undo();
  }
};

}  // namespace kvgate::kernels::attention
