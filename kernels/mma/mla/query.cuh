// Which token and head a query of a row is, and which keys it sees.
#pragma once

#include "mma/mla/params.hpp"

namespace kvgate::kernels::mma::mla {

struct Row : TokenRun {
  __device__ Row(const Params& params, int row) : TokenRun(find(params, row)) {}

  // Where a piece's keys end. A plan cannot see how much of a sparse list is in use.
  __device__ int end_of(const Piece& piece, const AttentionArgs& args) const {
    return min(piece.end_tile * kTileKeys, args.sparse ? args.listed_keys(request) : piece.length);
  }

 private:
  // Without the explicit 0, nvcc 13.0 leaves `later` undefined on the last path.
  static __device__ TokenRun find(const Params& params, int row) {
    if (params.args.sparse)
      return {params.tokens.quotient(row), {params.tokens.remainder(row), 1}, 0};
    return params.runs != nullptr ? params.runs[row] : TokenRun{row, params.args.queries(row), 0};
  }
};

// Which keys a query sees: none from `end` on, and from `first_draft` on those that its mask has.
struct Sight {
  __device__ bool hides(const AttentionArgs& args, int key) const {
    const uint8_t* mask = args.tree_mask + int64_t{mask_row} * args.q_tokens;
    const bool asks = key >= first_draft && key < end;
    return key >= end || (asks ? __ldg(mask + (key - first_draft)) : 1) == 0;
  }

  int mask_row;
  int first_draft;
  int end;
};

struct Query {
  __device__ Query(const Params& params, const Row& row, int number)
      : request(row.request),
        index(params.heads.quotient(number)),
        token(row.tokens.first + index),
        head(params.heads.remainder(number)),
        later(row.tokens.count - 1 - index) {}

  __device__ bool exists() const { return later >= 0; }

  __device__ int64_t offset(const HeadRows& tensor) const {
    return tensor.offset(request, token, head);
  }

  // With keys counted from `begin`.
  __device__ Sight sight(const AttentionArgs& args, int length, int begin) const {
    if (!exists() || later >= length) return {0, INT32_MAX, 0};
    if (args.tree_mask == nullptr) return {0, INT32_MAX, length - later - begin};
    return {request * args.q_tokens + index, length - 1 - later - index - begin, length - begin};
  }

  int request;
  int index;  // Of its token, among those of the row.
  int token;  // Along the token axis of q, out and lse.
  int head;
  int later;  // The row's tokens after its own.
};

}  // namespace kvgate::kernels::mma::mla
