// What ALiBi and a tree mask do to a query's scores. Few calls have either, so nothing of this is
// kept in registers from one tile to the next.
#pragma once

#include "attention/config.cuh"

namespace kvgate::kernels::attention {

class Bias {
 public:
  // Whether the keys before `end` need it.
  static __device__ bool reaches(const Params& params, const Piece& piece, int end) {
    const AttentionArgs& args = params.args;
    return params.biased && (args.alibi_slopes != nullptr || end > piece.length - args.q_tokens);
  }

  // A query that does not exist stands for one of the last token.
  __device__ Bias(const Params& params, const Piece& piece, const Query& query) {
    const AttentionArgs& args = params.args;
    const Segment segment(params, piece);
    const int token = min(query.token, segment.tokens.count - 1);
    position_ = segment.position + token;
    if (args.alibi_slopes != nullptr) slope_ = args.alibi_slopes[query.head] * kLog2e;
    if (args.tree_mask == nullptr) return;
    const TokenRange all = args.queries(segment.request);
    const int index = segment.tokens.first + token - all.first;
    first_new_ = position_ - index;
    new_keys_ = all.count;
    mask_ = args.tree_mask + (int64_t{segment.request} * args.q_tokens + index) * args.q_tokens;
  }

  // The score is in base 2.
  __device__ float apply(float score, int key) const {
    const auto drafted = static_cast<unsigned>(key - first_new_);
    if (drafted < new_keys_ && __ldg(mask_ + drafted) == 0) return -INFINITY;
    return fmaf(slope_, static_cast<float>(key - position_), score);
  }

 private:
  int position_;
  float slope_ = 0.0f;
  int first_new_ = 0;
  unsigned new_keys_ = 0;
  const uint8_t* mask_ = nullptr;
};

}  // namespace kvgate::kernels::attention
