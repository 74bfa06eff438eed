// Chooses how work is shared among blocks, and how it is merged, from shapes alone.
#include "attention/params.hpp"

#include <algorithm>
#include <string>

#include "kvgate/kernel.hpp"
#include "split/estimate.hpp"

namespace kvgate::kernels::attention {
namespace {

// Unless splits are forced, a block is dealt keys in runs of this size: a shorter run is read in
// less time than its merge takes.
constexpr int kGrainBytes = 64 << 10;

int resident_workers(const AttentionArgs& args, const BlockLayout& layout, const Rows& rows) {
  const int64_t blocks = int64_t{args.kv_heads} / layout.heads() * rows.query_blocks;
  return static_cast<int>(std::max<int64_t>(layout.blocks / std::max<int64_t>(blocks, 1), 1));
}

ChunkStrides chunk_strides(const AttentionArgs& args) {
  const int64_t elements = 16 / element_bytes(args.k.dtype);
  const Cache &k = args.k, &v = args.v;
  const int64_t last = k.offset(args.pool_pages - 1, args.table.page_size - 1, args.kv_heads - 1);
  const auto fits = [&](int count, int64_t stride, int64_t of_v) {
    return count <= 1 || (stride == of_v && stride >= 0 && stride % elements == 0);
  };
  const auto chunks = [&](int64_t stride) { return static_cast<uint32_t>(stride / elements); };
  return {k.data,
          v.data,
          chunks(k.page_stride),
          chunks(k.token_stride),
          chunks(k.head_stride),
          args.table.v_offset == 0 && args.pool_pages > 0 &&
              (last + args.qk_dim) / elements < UINT32_MAX &&
              fits(args.pool_pages, k.page_stride, v.page_stride) &&
              fits(args.table.page_size, k.token_stride, v.token_stride) &&
              fits(args.kv_heads, k.head_stride, v.head_stride)};
}

struct Sharing {
  WorkShape shape;
  bool in_place = false;
};

// The lengths are not known here, so a choice must suit a full batch and one long request alike.
Sharing choose_sharing(const AttentionArgs& args, const Tuning& tuning, const Rows& rows) {
  WorkShape shape{.rows = rows.count,
                  .most_tiles = divide_up(most_visible_keys(args), tuning.grain),
                  .queries = rows.tokens * args.heads,
                  .width = args.v_dim,
                  .resident_workers = resident_workers(args, tuning.layout, rows),
                  .costs = tuning.costs,
                  .forced_splits = args.splits,
                  .keeps_partials = tuning.keeps_partials};
  const Forecast full = forecast(shape, Filling::full), lone = forecast(shape, Filling::lone);
  if (tuning.in_place) {
    constexpr float kLoneAllowance = 1.15f;
    WorkShape in_place = shape;
    in_place.costs = *tuning.in_place;
    if (forecast(in_place, Filling::full).best <= full.best &&
        forecast(in_place, Filling::lone).best <= kLoneAllowance * lone.best) {
      return {in_place, true};
    }
  }

  // Spare the second launch if it would have nothing to do.
  if (args.splits == 0 && !tuning.keeps_partials && full.whole <= full.best &&
      lone.whole <= lone.best)
    shape.forced_splits = 1;
  return {shape};
}

}  // namespace

void require_supported(const AttentionArgs& args) {
  if (!has_kernel(args.qk_dim) || args.v_dim != values_of(args.qk_dim)) {
    throw Unsupported("needs a head dim of 64, 128, 256 or 512, or 192 with a V of 128, not " +
                      std::to_string(args.qk_dim) + " with a V of " + std::to_string(args.v_dim));
  }
  if (args.k.packing.group > 0) throw Unsupported("scales in the cache are not implemented");
  if (args.selected.count > 0 && (args.window != 0 || args.chunk != 0 || args.has_alibi() ||
                                  args.has_tree() || !has_wide_kernel(args.qk_dim)))
    throw Unsupported(
        "selected pages do not go with a window, chunks, ALiBi, a tree mask or head dim 512");
  if (args.k.dtype == KVGATE_E4M3_FNUZ) throw Unsupported("NVIDIA's GPUs have no E4M3 FNUZ");
  if (args.tokens * args.heads > INT32_MAX / args.v_dim)
    throw Unsupported("out must have under 2^31 elements");
}

Rows rows_of(const AttentionArgs& args, const BlockLayout& layout) {
  const int group = std::max(args.group(), 1);
  const auto blocks_for = [&](int tokens) {
    return static_cast<int>(divide_up(int64_t{tokens} * group, layout.queries()));
  };

  // Each token has pages of its own.
  const bool ragged = args.is_ragged();
  if (args.selected.count > 0)
    return {count_runs(args, 1), 1, blocks_for(1), ragged || args.q_tokens != 1};

  // Two blocks that read the same keys find them in L2.
  if (args.q_tokens <= 1 || int64_t{args.q_tokens} * group <= layout.queries() * (ragged ? 1 : 2))
    return {args.batch, args.q_tokens, std::max(blocks_for(args.q_tokens), 1), false};

  const int tokens = run_tokens(args, layout.queries());
  return {count_runs(args, tokens), tokens, blocks_for(tokens), true};
}

BlockLayout spread_warps(const AttentionArgs& args, BlockLayout layout,
                         const std::function<int(int)>& resident) {
  // While the batch would need a second round of blocks, warps stop taking turns: they go to the
  // next KV head or, failing that, to a block of their own.
  const Rows rows = rows_of(args, layout);
  const int64_t batch_heads = int64_t{rows.count} * rows.query_blocks * args.kv_heads;
  layout.blocks = resident(layout.warps());
  while (layout.log_turns > 0 && batch_heads / layout.heads() > layout.blocks) {
    --layout.log_turns;
    if (args.kv_heads % (2 * layout.heads()) == 0) ++layout.log_heads;
    layout.blocks = resident(layout.warps());
  }
  return layout;
}

int narrow_grain(const AttentionArgs& args, const BlockLayout& layout) {
  const int tile = tile_keys(row_bytes(args));
  const int key_bytes = 2 * row_bytes(args) * layout.heads();
  return args.splits > 0 ? tile : std::max(kGrainBytes / key_bytes * 8 / layout.warp_queries, tile);
}

Params make_params(const AttentionArgs& args, const Tuning& tuning, void* workspace) {
  Rows rows = rows_of(args, tuning.layout);
  const Sharing sharing = choose_sharing(args, tuning, rows);
  const Schedule schedule(sharing.shape, workspace);

  // The runs and the counters follow the schedule.
  const std::size_t runs_bytes = rows.are_runs ? sizeof(TokenRun) * rows.count : 0;
  unsigned* arrivals = nullptr;
  if (workspace != nullptr) {
    char* rest = static_cast<char*>(workspace) + schedule.workspace_bytes;
    if (runs_bytes > 0) rows.runs = reinterpret_cast<TokenRun*>(rest);
    if (sharing.in_place) arrivals = reinterpret_cast<unsigned*>(rest + runs_bytes);
  }
  return {.opening = {schedule, args.kv_heads / tuning.layout.heads(), args.table.pages,
                      args.known_entries()},
          .layout = tuning.layout,
          .grain = tuning.grain,
          .group = Divisor(args.group()),
          .page_size = Divisor(args.table.page_size),
          .chunks = chunk_strides(args),
          .inverse_softcap = args.softcap != 0.0f ? 1.0f / args.softcap : 0.0f,
          .biased = args.alibi_slopes != nullptr || args.tree_mask != nullptr,
          .rows = rows,
          .arrivals = arrivals,
          .args = args,
          .schedule = schedule,
          .workspace_bytes = schedule.workspace_bytes + runs_bytes + arrivals_bytes(args, rows)};
}

}  // namespace kvgate::kernels::attention
