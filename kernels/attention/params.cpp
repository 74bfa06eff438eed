// Chooses how work is shared among blocks, and how it is merged, from shapes alone.
#include "attention/params.hpp"

#include <algorithm>

#include "split/estimate.hpp"

namespace kvgate::kernels::attention {
namespace {

// Unless splits are forced, a block is dealt keys in runs of this size: a shorter run is read in
// less time than its merge takes.
constexpr int kGrainBytes = 64 << 10;

int resident_workers(const AttentionArgs& args, const BlockLayout& layout) {
  const int blocks =
      layout.wide ? args.kv_heads * wide_blocks(args) : args.kv_heads / layout.heads();
  return std::max(layout.blocks / std::max(blocks, 1), 1);
}

struct Sharing {
  WorkShape shape;
  bool in_place = false;
};

// The lengths are not known here, so a choice must suit a full batch and one long request alike.
Sharing choose_sharing(const AttentionArgs& args, const Tuning& tuning) {
  WorkShape shape{.rows = args.batch,
                  .most_tiles = divide_up(most_visible_keys(args), tuning.grain),
                  .queries = args.q_tokens * args.heads,
                  .width = args.v_dim,
                  .resident_workers = resident_workers(args, tuning.layout),
                  .costs = tuning.costs,
                  .forced_splits = args.splits};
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
  if (args.splits == 0 && full.whole <= full.best && lone.whole <= lone.best)
    shape.forced_splits = 1;
  return {shape};
}

}  // namespace

std::size_t arrivals_bytes(const AttentionArgs& args) {
  return sizeof(unsigned) * args.batch * args.kv_heads;
}

int narrow_grain(const AttentionArgs& args, const BlockLayout& layout) {
  const int tile = tile_keys(row_bytes(args));
  const int key_bytes = 2 * row_bytes(args) * layout.heads();
  return args.splits > 0 ? tile : std::max(kGrainBytes / key_bytes * 8 / layout.warp_queries, tile);
}

Params make_params(const AttentionArgs& args, const Tuning& tuning, void* workspace) {
  const Sharing sharing = choose_sharing(args, tuning);
  const Schedule schedule(sharing.shape, workspace);
  unsigned* arrivals = nullptr;
  if (workspace != nullptr && sharing.in_place) {
    arrivals =
        reinterpret_cast<unsigned*>(static_cast<char*>(workspace) + schedule.workspace_bytes);
  }
  const PageTable& table = args.table;
  return {.schedule = schedule,
          .layout = tuning.layout,
          .grain = tuning.grain,
          .group = Divisor(args.group()),
          .page_size = Divisor(table.page_size),
          .inverse_softcap = args.softcap != 0.0f ? 1.0f / args.softcap : 0.0f,
          .arrivals = arrivals,
          .table_entries =
              table.indptr != nullptr ? 0 : (args.batch - 1) * table.row_stride + table.width,
          .args = args};
}

}  // namespace kvgate::kernels::attention
