// One warp turns a token's inputs into what all the rows of a block need of it.
#pragma once

#include "ptx/sm80/math.cuh"
#include "recurrent/params.hpp"
#include "recurrent/vectors.cuh"

namespace kvgate::kernels::recurrent::tuned {

// A block's part of the step.
struct Place {
  int request;
  int head;
  int first_row;
};

__device__ inline char* advanced(char* from, int steps, int step_bytes) {
  return from + int64_t{steps} * step_bytes;
}

template <class Vector>
__device__ Vector* address_in(const Rows& rows, Token token, int head, uint32_t first) {
  char* row =
      advanced(advanced(rows.data, token.outer, rows.outer_stride), token.inner, rows.token_stride);
  return reinterpret_cast<Vector*>(advanced(row, head, rows.head_stride) +
                                   first * sizeof(uint16_t));
}

// In shared memory. Columns that the state lacks have a key and a query of zero.
struct Coefficients {
  Four decay[most_columns / 4];
  Four key[most_columns / 4];
  Four query[most_columns / 4];
  Four value[kMostBlockRows / 4];
  Four gate[kMostBlockRows / 4];
  float strength;
  float skip;
  int target;  // The slot for the state after this token; padding if it is not kept.
};

__device__ inline float fast_exp(float x) { return fast_exp2(x * kLog2e); }
__device__ inline float fast_sigmoid(float x) { return __fdividef(1, 1 + fast_exp(-x)); }
// log(1 + y) would lose the small steps of a head that forgets slowly.
__device__ inline float fast_softplus(float x) { return x > 20 ? x : log1pf(fast_exp(x)); }

// A lane's 8 columns and 4 rows of the inputs. All their loads are in flight at once.
class TokenInputs {
 public:
  __device__ void load(const Params& params, const Place& place, const Request& request,
                       int number) {
    const Step& step = params.step;
    const Gates& gates = params.gates;
    const Token token = request.token(number);
    const int lane = not_hoisted(lane_index());
    const int column = lane * kOwnColumns;
    const int row = place.first_row + lane * kOwnRows;
    if (column < params.columns) {
      const int key_head = params.group.quotient(place.head);
      key_ = read<uint4>(params.key, token, key_head, column);
      query_ = read<uint4>(params.query, token, key_head, column);
    }
    if (row < min(params.rows, place.first_row + params.block_rows())) {
      value_ = read<uint2>(params.value, token, place.head, row);
      if (gates.output.data != nullptr) gate_ = read<uint2>(gates.output, token, place.head, row);
    }
    if (gates.rule != Rule::channel_decay) {
      step_.x = read<uint16_t>(gates.step, token, place.head, 0);
      bias_[0] = __ldg(gates.step_bias + place.head);
    } else if (column < params.columns) {
      step_ = read<uint4>(gates.step, token, place.head, column);
      const float* biases = gates.step_bias + (place.head * params.columns + column);
#pragma unroll
      for (int i = 0; i < kOwnColumns; ++i) bias_[i] = __ldg(biases + i);
    }
    rate_ = __ldg(gates.rate + place.head);

    // If all lanes asked for these, the warp would wait for them here, to keep them as one value.
    if (lane != 0) return;
    if (gates.rule == Rule::ssm) {
      skip_ = __ldg(gates.skip + place.head);
    } else {
      beta_ = read<uint16_t>(gates.beta, token, place.head, 0);
    }
    const bool drafts = step.accepted != nullptr;
    if (drafts || number + 1 == request.tokens)
      target_ = step.slot(place.request, drafts ? number : 0);
  }

  __device__ void publish(const Params& params, Coefficients& to) const {
    const bool half = params.half_tokens();
    const int lane = lane_index();
    publish_key_and_query(params, to);
    publish_gates(params, to);
    to.value[lane] = widen(half, value_);
    Four gate = {1, 1, 1, 1};
    if (params.gates.output.data != nullptr) {
      gate = widen(half, gate_);
#pragma unroll
      for (float& z : gate.at) z *= fast_sigmoid(z);
    }
    to.gate[lane] = gate;
    if (lane != 0) return;
    to.skip = skip_;
    to.target = target_;
  }

 private:
  template <class Vector>
  static __device__ Vector read(const Rows& rows, Token token, int head, int first) {
    return __ldg(address_in<Vector>(rows, token, head, first));
  }

  __device__ void publish_key_and_query(const Params& params, Coefficients& to) const {
    const bool half = params.half_tokens();
    Four key[] = {widen(half, {key_.x, key_.y}), widen(half, {key_.z, key_.w})};
    Four query[] = {widen(half, {query_.x, query_.y}), widen(half, {query_.z, query_.w})};
    if (params.gates.rule != Rule::ssm) {
      float squares[2] = {};
#pragma unroll
      for (int i = 0; i < kOwnColumns; ++i) {
        squares[0] += key[i / 4][i % 4] * key[i / 4][i % 4];
        squares[1] += query[i / 4][i % 4] * query[i / 4][i % 4];
      }
      sum_over_lanes(squares, params.row_lanes());
      const float key_factor = rsqrtf(squares[0] + 1e-6f);
      const float query_factor = params.gates.query_scale * rsqrtf(squares[1] + 1e-6f);
#pragma unroll
      for (int i = 0; i < kOwnColumns; ++i) {
        key[i / 4][i % 4] *= key_factor;
        query[i / 4][i % 4] *= query_factor;
      }
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      to.key[2 * lane_index() + i] = key[i];
      to.query[2 * lane_index() + i] = query[i];
    }
  }

  __device__ void publish_gates(const Params& params, Coefficients& to) const {
    const Gates& gates = params.gates;
    const bool half = params.half_tokens();
    const Four steps[] = {widen(half, {step_.x, step_.y}), widen(half, {step_.z, step_.w})};
    const float rate = gates.rule == Rule::ssm ? -rate_ : fast_exp(rate_);
    const auto input = [&](int i) { return steps[i / 4][i % 4] + bias_[i]; };

    // The logarithms of the decays.
    float logs[kOwnColumns];
    const float first_step = fast_softplus(input(0));
#pragma unroll
    for (float& log : logs) log = -rate * first_step;
    if (gates.lower_bound < 0) {
#pragma unroll
      for (int i = 0; i < kOwnColumns; ++i) {
        const float x = gates.rule == Rule::channel_decay ? input(i) : input(0);
        logs[i] = gates.lower_bound * fast_sigmoid(rate * x);
      }
    } else if (gates.rule == Rule::channel_decay) {
#pragma unroll
      for (int i = 1; i < kOwnColumns; ++i) logs[i] = -rate * fast_softplus(input(i));
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float* four = logs + 4 * i;
      to.decay[2 * lane_index() + i] = {fast_exp(four[0]), fast_exp(four[1]), fast_exp(four[2]),
                                        fast_exp(four[3])};
    }
    if (lane_index() != 0) return;
    to.strength = gates.rule == Rule::ssm
                      ? first_step
                      : gates.beta_scale * fast_sigmoid(widen(half, {beta_, 0})[0]);
  }

  uint4 key_ = {}, query_ = {}, step_ = {};
  uint2 value_ = {}, gate_ = {};
  float bias_[kOwnColumns] = {};
  float rate_ = 0, skip_ = 0;
  uint32_t beta_ = 0;
  int target_ = 0;
};

}  // namespace kvgate::kernels::recurrent::tuned
