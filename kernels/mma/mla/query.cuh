// Which token and head a query of a row is, and which keys it sees.
#pragma once

#include "mma/mla/params.hpp"

namespace kvgate::kernels::mma::mla {

struct Row {
  __device__ Row(const Params& params, int row)
      : request(params.args.sparse ? params.tokens.quotient(row) : row),
        tokens(params.args.sparse ? TokenRange{params.tokens.remainder(row), 1}
                                  : params.args.queries(row)) {}

  // Its list of slots if sparse, and otherwise of pages.
  __device__ const int32_t* list(const AttentionArgs& args) const {
    return args.sparse ? args.slots.row(request, tokens.first) : args.table.row(request);
  }

  int request;
  TokenRange tokens;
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

  // It sees no key from this one on.
  __device__ int end_of_keys(const AttentionArgs& args, int length) const {
    if (!exists() || later >= length) return 0;
    return args.tree_mask != nullptr ? length : length - later;
  }

  // Whether its tree mask hides a key before that end.
  __device__ bool masks(const AttentionArgs& args, int length, int key) const {
    const int drafted = key - (length - 1 - later - index);
    return drafted >= 0 &&
           args.tree_mask[(int64_t{request} * args.q_tokens + index) * args.q_tokens + drafted] ==
               0;
  }

  int request;
  int index;  // Of its token, among those of the row.
  int token;  // Along the token axis of q, out and lse.
  int head;
  int later;  // The row's tokens after its own.
};

}  // namespace kvgate::kernels::mma::mla
