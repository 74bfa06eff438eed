// Requests with more query tokens than a block takes are cut into runs, each a row of the schedule.
#pragma once

#include "common/attention.hpp"
#include "common/numbers.hpp"

namespace kvgate::kernels::inline split {

// Some consecutive query tokens of a request.
struct alignas(16) TokenRun {
  // That the last of them sees, under a causal mask.
  KVGATE_PORTABLE int keys(const PageTable& table) const {
    return tokens.count == 0 ? 0 : larger(table.length(request) - later, 0);
  }

  int request;
  TokenRange tokens;
  int later;  // The request's tokens after these.
};

// The most tokens that a run has, if it is to fill a block of so many queries on one KV head.
inline int run_tokens(const AttentionArgs& args, int block_queries) {
  return larger(smaller(args.q_tokens, block_queries / larger(args.group(), 1)), 1);
}

// The most that a batch may have, of up to `most` tokens each. Every request of a ragged batch may
// end in a run of a single token.
inline int count_runs(const AttentionArgs& args, int most) {
  if (!args.is_ragged()) return static_cast<int>(args.batch * divide_up(args.q_tokens, most));
  const int64_t most_padding = smaller<int64_t>(args.batch, args.tokens) * (most - 1);
  return static_cast<int>((args.tokens + most_padding) / most);
}

}  // namespace kvgate::kernels::inline split
