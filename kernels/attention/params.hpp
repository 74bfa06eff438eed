// What the host passes to the kernel.
#pragma once

#include <optional>

#include "attention/shape.hpp"
#include "common/attention.hpp"
#include "split/divisor.hpp"
#include "split/schedule.hpp"

namespace kvgate::kernels::attention {

// A block's warps are KV heads x turns at the keys x members of a team, each a power of two.
struct BlockLayout {
  int log_heads = 0;
  int log_turns = 0;
  int log_team_warps = 0;
  int warp_queries = 8;
  bool wide = false;  // Then only `blocks` counts.
  int blocks = 0;     // That the GPU runs at once.

  KVGATE_PORTABLE int heads() const { return 1 << log_heads; }
  KVGATE_PORTABLE int turns() const { return 1 << log_turns; }
  KVGATE_PORTABLE int team_warps() const { return 1 << log_team_warps; }
  KVGATE_PORTABLE int warps() const { return 1 << (log_heads + log_turns + log_team_warps); }
};

inline int row_bytes(const AttentionArgs& args) {
  return args.qk_dim * element_bytes(args.k.dtype);
}

inline int64_t most_visible_keys(const AttentionArgs& args) {
  if (args.window == 0) return args.most_keys();
  return smaller(args.most_keys(), int64_t{args.window} + args.q_tokens - 1);
}

// The schedule's rows are requests, and its workers are rows of the grid: block x has the x-th run
// of KV heads. A partial result numbers its queries by token, then by head.
struct Params {
  Schedule schedule;
  BlockLayout layout;
  int grain;  // Keys in a tile of the schedule. Tiles count from a request's first visible key.
  Divisor group;
  Divisor page_size;
  float inverse_softcap;
  unsigned* arrivals;     // [batch, grid x], zero between runs. Null if a second kernel merges.
  int64_t table_entries;  // As many as are known to exist.
  AttentionArgs args;
};

// What a library chooses for its GPU, from shapes alone.
struct Tuning {
  BlockLayout layout;
  int grain;
  Costs costs;                    // If a second kernel merges.
  std::optional<Costs> in_place;  // If the last block of a request does, where it can.
};

// The grain of the narrow kernel.
int narrow_grain(const AttentionArgs& args, const BlockLayout& layout);

// With a null workspace, only sizes are set.
Params make_params(const AttentionArgs& args, const Tuning& tuning, void* workspace);

// The counters follow the schedule in the workspace.
std::size_t arrivals_bytes(const AttentionArgs& args);

inline std::size_t workspace_bytes(const Params& params) {
  return params.schedule.workspace_bytes + arrivals_bytes(params.args);
}

// How many blocks of the wide kernel share out a KV head's queries.
inline int wide_blocks(const AttentionArgs& args) {
  return static_cast<int>(divide_up(int64_t{args.q_tokens} * args.group(), kWideQueries));
}

// No query of a request sees a key before this one.
KVGATE_PORTABLE int first_visible_key(const AttentionArgs& args, int length, int q_tokens) {
  const int first_position = length - q_tokens;
  return args.window != 0 && first_position >= args.window ? first_position - args.window + 1 : 0;
}

}  // namespace kvgate::kernels::attention
