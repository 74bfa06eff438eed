// The arguments that recurrent operators share, as plain values. Strides are in elements.
#pragma once

#include "common/numbers.hpp"

namespace kvgate::kernels::recurrent {

struct Token {
  int outer;  // Along the first axis of the tokens' tensors,
  int inner;  // and along the second.
};

// A tensor [B, T, heads, n] or [B, T, n], whose last axis is contiguous.
struct TokenRows {
  void* data = nullptr;
  kvgate_dtype dtype = KVGATE_BF16;
  int64_t outer_stride = 0;
  int64_t token_stride = 0;
  int64_t head_stride = 0;

  KVGATE_PORTABLE int64_t offset(Token token, int head) const {
    return token.outer * outer_stride + token.inner * token_stride + head * head_stride;
  }
  KVGATE_PORTABLE float get(Token token, int head, int i = 0) const {
    return load(data, dtype, offset(token, head) + i);
  }
  KVGATE_PORTABLE void set(Token token, int head, int i, float value) const {
    store(data, dtype, offset(token, head) + i, value);
  }
};

struct Pool {
  void* data = nullptr;
  kvgate_dtype dtype = KVGATE_F32;
  int64_t slots = 0;
  int64_t slot_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  KVGATE_PORTABLE int64_t within_slot(int head, int row, int column) const {
    return head * head_stride + row * row_stride + column * column_stride;
  }
};

struct Request {
  Token first;
  int tokens;

  KVGATE_PORTABLE Token token(int number) const { return {first.outer, first.inner + number}; }
};

// The loops over a step are templates, and reach all of it through these functions.
struct Step {
  int device = 0;
  int batch = 0;
  int most_tokens = 0;
  int slots_each = 1;  // Entries of `slots` for each request.
  const int32_t* slots = nullptr;
  const int32_t* accepted = nullptr;  // Null unless the step is speculative.
  const int32_t* q_indptr = nullptr;  // Null unless the tokens are packed.
  Pool pool;
  TokenRows out;

  KVGATE_PORTABLE Request request(int number) const {
    if (q_indptr == nullptr) return {{number, 0}, most_tokens};
    return {{0, q_indptr[number]}, q_indptr[number + 1] - q_indptr[number]};
  }
  // The token of the previous step that this one goes on from.
  KVGATE_PORTABLE int last_accepted(int request) const {
    return accepted == nullptr ? 0 : accepted[request] - 1;
  }
  KVGATE_PORTABLE int slot(int request, int entry) const {
    return slots[int64_t{request} * slots_each + entry];
  }
  KVGATE_PORTABLE bool is_padding(int slot) const { return slot <= 0; }
  KVGATE_PORTABLE int64_t slot_offset(int slot) const { return slot * pool.slot_stride; }
};

KVGATE_PORTABLE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
KVGATE_PORTABLE float softplus(float x) { return x > 20.0f ? x : log1pf(expf(x)); }

}  // namespace kvgate::kernels::recurrent
