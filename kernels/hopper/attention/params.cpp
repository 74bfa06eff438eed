// Chooses how blocks are laid out, and how work is shared among them, from shapes alone.
#include "hopper/attention/params.hpp"

#include <algorithm>
#include <bit>
#include <string>

#include "hopper/attention/shape.hpp"
#include "hopper/common/device.hpp"
#include "kvgate/kernel.hpp"

namespace kvgate::kernels::hopper::attention {
namespace {

#ifndef WIDE_FROM
#define WIDE_FROM 16
#endif
constexpr int kLanes = 32;

// Unless splits are forced, a block is dealt keys in runs of this size: a shorter run is read in
// less time than its merge takes.
constexpr int kGrainBytes = 64 << 10;

// A block reads this much in about ten times as long as it takes to start or to merge.
constexpr int kLongRunBytes = 512 << 10;

int row_bytes(const AttentionArgs& args) { return args.qk_dim * element_bytes(args.k.dtype); }

int64_t most_visible_keys(const AttentionArgs& args) {
  if (args.window == 0) return args.most_keys();
  return std::min(args.most_keys(), int64_t{args.window} + args.q_tokens - 1);
}

int block_warps(const AttentionArgs& args) {
  const unsigned fitting = kMaxSharedBytes / ring_bytes(row_bytes(args));
  return std::min(static_cast<int>(std::bit_floor(fitting)), kMostWarps);
}

void require_supported(const AttentionArgs& args) {
  require_hopper();
  if (args.qk_dim != 64 && args.qk_dim != 128 && args.qk_dim != 256) {
    throw Unsupported("needs a head dim of 64, 128 or 256, not " + std::to_string(args.qk_dim));
  }
  if (args.k.dtype == KVGATE_E4M3_FNUZ) throw Unsupported("Hopper has no E4M3 FNUZ");
  if (args.alibi_slopes != nullptr || args.tree_mask != nullptr) {
    throw Unsupported("has neither ALiBi nor tree masks");
  }
  const int most_queries = 16 * block_warps(args);
  if (const int64_t queries = int64_t{args.q_tokens} * args.group(); queries > most_queries) {
    throw Unsupported("needs query tokens times group size to be at most " +
                      std::to_string(most_queries) + ", not " + std::to_string(queries));
  }
}

int log2_up(int64_t count) {
  return std::bit_width(static_cast<uint64_t>(std::max<int64_t>(count, 1) - 1));
}

BlockLayout choose_layout(const AttentionArgs& args) {
  const int queries = args.q_tokens * args.group();
  BlockLayout layout;
  layout.blocks = streaming_sm_count();
  if (queries > WIDE_FROM) {
    layout.wide = true;
    layout.blocks *= kWideBlocksPerSm;
    return layout;
  }
  layout.warp_queries = queries <= 8 ? 8 : 16;
  layout.log_team_warps = log2_up(divide_up(queries, layout.warp_queries));
  layout.log_turns = log2_up(block_warps(args)) - layout.log_team_warps;

  // While the batch has work for twice the blocks, warps stop taking turns: they go to the next KV
  // head or, failing that, to a block of their own.
  for (; layout.log_turns > 0 &&
         int64_t{args.batch} * args.kv_heads / layout.heads() >= 2 * layout.blocks;
       --layout.log_turns) {
    if (args.kv_heads % (2 * layout.heads()) == 0) {
      ++layout.log_heads;
    } else {
      layout.blocks *= 2;
    }
  }

  // Blocks that stream a long run of one KV head end closer together with fewer tiles in flight.
  // Short rows, small pages and many queries need all the warps to hide their latencies.
  const int64_t most_bytes =
      most_visible_keys(args) * 2 * row_bytes(args) * args.batch * args.kv_heads;
  if (layout.turns() == kMostWarps && most_bytes >= int64_t{kLongRunBytes} * layout.blocks &&
      row_bytes(args) >= 128 && args.table.page_size >= 16 && layout.warp_queries == 8) {
    --layout.log_turns;
  }
  return layout;
}

// The four-dim parts of a piece's output that fall to each thread of a block.
int outputs_per_thread(const AttentionArgs& args, const BlockLayout& layout) {
  const int quads = layout.heads() * args.q_tokens * args.group() * args.v_dim / 4;
  return static_cast<int>(divide_up(quads, layout.warps() * kLanes));
}

// What a block reads for each key.
int key_bytes(const AttentionArgs& args, const BlockLayout& layout) {
  return 2 * row_bytes(args) * layout.heads();
}

int grain_keys(const AttentionArgs& args, const BlockLayout& layout) {
  if (layout.wide) return wide_tile_keys(args.qk_dim);
  const int tile = tile_keys(row_bytes(args));
  return args.splits > 0 ? tile : std::max(kGrainBytes / key_bytes(args, layout), tile);
}

WorkShape work_shape(const AttentionArgs& args, const BlockLayout& layout) {
  const int64_t most_keys = most_visible_keys(args);
  const int grain = grain_keys(args, layout);
  const int columns = layout.wide ? args.kv_heads * divide_up(args.q_tokens * args.group(), kWideQueries) : args.kv_heads / layout.heads();
  const int workers = std::max(layout.blocks / columns, 1);
  const int64_t most_bytes = most_keys * key_bytes(args, layout);

  // Half of the blocks draw nearly all the bandwidth, so then only long runs repay a split.
  const bool half_full = args.batch <= workers && 2 * args.batch >= workers;
  const bool unsplit =
      args.splits == 0 && most_bytes <= (half_full ? kLongRunBytes : 2 * kGrainBytes);

  // Starting a piece takes about as long as reading a grain, and so do four outputs a thread.
  const int cost = 1 + outputs_per_thread(args, layout) / 4;
  return {.rows = args.batch,
          .most_tiles = divide_up(most_keys, grain),
          .queries = args.q_tokens * args.heads,
          .width = args.v_dim,
          .resident_workers = workers,
          .costs = {.tile = layout.wide ? 0.8f : 1.0f, .bus = grain * 2.0f * row_bytes(args) * args.kv_heads / 3.1e6f, .piece = layout.wide ? 3.0f : cost, .split = 2.5f, .slot = args.q_tokens * args.heads * args.v_dim * 1.5e-6f},
          .forced_splits = unsplit ? 1 : args.splits};
}

// One block merges a request sooner than a second kernel can, if that takes it few trips to L2.
// It may take more for the rare request that is long enough to be dealt to most of the workers.
bool merges_in_place(const AttentionArgs& args, const BlockLayout& layout,
                     const Schedule& schedule) {
  if (layout.wide) return false;
  const auto trips = [&](int64_t slots) {
    return outputs_per_thread(args, layout) * divide_up(slots, kMergeBatch);
  };
  const int64_t most_slots = std::min<int64_t>(schedule.workers, schedule.shape.most_tiles);
  return trips(schedule.splits) <= 2 && (!schedule.may_deal || trips(most_slots) <= 8);
}

}  // namespace

std::size_t arrivals_bytes(const AttentionArgs& args) {
  return sizeof(unsigned) * args.batch * args.kv_heads;
}

Params make_params(const AttentionArgs& args, void* workspace) {
  require_supported(args);
  const BlockLayout layout = choose_layout(args);
  const Schedule schedule(work_shape(args, layout), workspace);
  unsigned* arrivals = nullptr;
  if (workspace != nullptr && merges_in_place(args, layout, schedule)) {
    arrivals =
        reinterpret_cast<unsigned*>(static_cast<char*>(workspace) + schedule.workspace_bytes);
  }
  const PageTable& table = args.table;
  return {.schedule = schedule,
          .layout = layout,
          .grain = grain_keys(args, layout),
          .group = Divisor(args.group()),
          .page_size = Divisor(table.page_size),
          .inverse_softcap = args.softcap != 0.0f ? 1.0f / args.softcap : 0.0f,
          .arrivals = arrivals,
          .table_entries =
              table.indptr != nullptr ? 0 : (args.batch - 1) * table.row_stride + table.width,
          .args = args};
}

}  // namespace kvgate::kernels::hopper::attention
