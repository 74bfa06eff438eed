// What the host passes to the kernel.
#pragma once

#include <functional>
#include <optional>

#include "attention/shape.hpp"
#include "common/attention.hpp"
#include "split/divisor.hpp"
#include "split/opening.hpp"
#include "split/token_runs.hpp"

namespace kvgate::kernels::attention {

// A block's warps are KV heads x turns at the keys x members of a team, each a power of two.
struct BlockLayout {
  int log_heads = 0;
  int log_turns = 0;
  int log_team_warps = 0;
  int warp_queries = 8;
  bool wide = false;  // Then the block is one team.
  int blocks = 0;     // That the GPU runs at once.

  KVGATE_PORTABLE int heads() const { return 1 << log_heads; }
  KVGATE_PORTABLE int turns() const { return 1 << log_turns; }
  KVGATE_PORTABLE int team_warps() const { return 1 << log_team_warps; }
  KVGATE_PORTABLE int queries() const { return warp_queries * team_warps(); }
  KVGATE_PORTABLE int warps() const { return 1 << (log_heads + log_turns + log_team_warps); }
};

// Of the wide kernel, with kWideQueries for each of 2^log_warpgroups.
inline BlockLayout wide_layout(int blocks, int log_warpgroups = 0) {
  return {.log_team_warps = 2 + log_warpgroups,
          .warp_queries = kWideQueries / 4,
          .wide = true,
          .blocks = blocks};
}

inline int row_bytes(const AttentionArgs& args) { return row_bytes(args.k.dtype, args.qk_dim); }

inline int64_t most_visible_keys(const AttentionArgs& args) {
  if (args.selected.count > 0)
    return int64_t{smaller(args.selected.count, args.table.width)} * args.table.page_size;
  const int64_t span = args.chunk > 0 ? args.chunk : args.window;
  return span == 0 ? args.most_keys() : smaller(args.most_keys(), span + args.q_tokens - 1);
}

// A row of the schedule is a request's tokens or, if they are too many for a block, a run of them.
struct Rows {
  KVGATE_PORTABLE TokenRun at(const AttentionArgs& args, int row) const {
    return runs != nullptr ? runs[row] : TokenRun{row, args.queries(row), 0};
  }

  int count;
  int tokens;        // The most that one has.
  int query_blocks;  // That share out its queries on a KV head.
  bool are_runs;     // Or requests.
  TokenRun* runs = nullptr;
};

// The caches' strides in chunks of 16 bytes. They suffice if K and V have the same pages and
// strides, and every row is within 2^32 chunks. A tile's addresses then take a third of the work.
struct ChunkStrides {
  const void *k, *v;  // Again, so that they lie among what a block reads first.
  uint32_t page, token, head;
  bool suffice;
};

// The schedule's workers are rows of the grid: block x has the x-th run of KV heads, and block z
// the z-th run of their queries. A partial result numbers its queries by token, then by head.
struct Params {
  Opening opening;
  BlockLayout layout;
  int grain;  // Keys in a tile of the schedule. Tiles count from a row's first visible key.
  Divisor group;
  Divisor page_size;
  ChunkStrides chunks;
  float inverse_softcap;
  bool biased;  // By ALiBi or a tree mask.
  Rows rows;
  unsigned* arrivals;  // [rows, grid z, grid x], zero between runs. Null if a second kernel merges.
  AttentionArgs args;
  Schedule schedule;
  std::size_t workspace_bytes;
  bool may_start_early = false;  // It needs nothing of the kernel before it, but must outlast it.
};

// The same, for a call with none of the rarer features. Since the compiler sees that, the kernel
// starts and ends sooner.
struct PlainParams : Params {
  static bool suit(const Params& params) {
    const AttentionArgs& args = params.args;
    return !params.rows.are_runs && !args.is_ragged() && !params.biased && args.chunk == 0 &&
           args.selected.count == 0 && args.softcap == 0.0f && params.chunks.suffice;
  }

  KVGATE_PORTABLE explicit PlainParams(const Params& params) : Params(params) {
    rows.runs = nullptr;
    args.q_indptr = nullptr;
    args.tree_mask = nullptr;
    biased = args.will_have_tree = false;
    args.chunk = args.selected.count = 0;
    args.softcap = 0.0f;
    chunks.suffice = true;
  }
};

// A call has one pass over its keys, or two if its requests share a prefix.
enum class Pass { only, own_keys, prefix };

// What a library chooses for its GPU, from shapes alone.
struct Tuning {
  BlockLayout layout;
  int grain;
  Costs costs;                    // If a second kernel merges.
  std::optional<Costs> in_place;  // If the last block of a request does, where it can.
  bool keeps_partials = false;    // As in WorkShape.
};

// Throws Unsupported for arguments that have no kernel.
void require_supported(const AttentionArgs& args);

// Without their runs.
Rows rows_of(const AttentionArgs& args, const BlockLayout& layout);

// The most that a block has on one KV head.
inline int block_queries(const AttentionArgs& args, const BlockLayout& layout) {
  return static_cast<int>(
      smaller<int64_t>(int64_t{args.q_tokens} * args.group(), layout.queries()));
}

// Completes a layout of the narrow kernel in which all warps take turns. `resident(warps)` is how
// many blocks of that size the GPU runs at once.
BlockLayout spread_warps(const AttentionArgs& args, BlockLayout layout,
                         const std::function<int(int)>& resident);

int narrow_grain(const AttentionArgs& args, const BlockLayout& layout);

// With a null workspace, only sizes are set.
Params make_params(const AttentionArgs& args, const Tuning& tuning, void* workspace);

inline std::size_t arrivals_bytes(const AttentionArgs& args, const Rows& rows) {
  return sizeof(unsigned) * rows.count * rows.query_blocks * args.kv_heads;
}

// How many keys a row has, if its last query sees a request of this length. Selected pages count
// whole.
KVGATE_PORTABLE int listed_keys(const SelectedPages& selected, const Divisor& page_size,
                                int length) {
  if (selected.count == 0 || length == 0) return length;
  return smaller(selected.count, page_size.quotient(length - 1) + 1) * page_size.value();
}
KVGATE_PORTABLE int listed_keys(const Params& params, int length) {
  return listed_keys(params.args.selected, params.page_size, length);
}

// The position of a row's first token, if it is to see keys up to `length`. A row sees no key after
// its last token, unless a tree mask says so.
KVGATE_PORTABLE int first_position(const AttentionArgs& args, const TokenRun& row, int length) {
  return length - row.tokens.count - (args.has_tree() ? row.later : 0);
}

}  // namespace kvgate::kernels::attention
