// Chooses how work is shared among blocks, and how it is merged, from shapes alone.
#include "hopper/attention/params.hpp"

#include <algorithm>
#include <string>

#include "hopper/common/device.hpp"
#include "hopper/common/estimate.hpp"
#include "kvgate/kernel.hpp"

namespace kvgate::kernels::hopper::attention {
namespace {

constexpr int kLanes = 32;
constexpr int kMostQueries = 2 * kWideQueries;

// Unless splits are forced, a block is dealt keys in runs of this size: a shorter run is read in
// less time than its merge takes.
constexpr int kGrainBytes = 64 << 10;

void require_supported(const AttentionArgs& args) {
  require_hopper();
  if (args.qk_dim != 64 && args.qk_dim != 128 && args.qk_dim != 256) {
    throw Unsupported("needs a head dim of 64, 128 or 256, not " + std::to_string(args.qk_dim));
  }
  if (args.k.dtype == KVGATE_E4M3_FNUZ) throw Unsupported("Hopper has no E4M3 FNUZ");
  if (args.alibi_slopes != nullptr || args.tree_mask != nullptr) {
    throw Unsupported("has neither ALiBi nor tree masks");
  }
  if (const int64_t queries = int64_t{args.q_tokens} * args.group(); queries > kMostQueries) {
    throw Unsupported("needs query tokens times group size to be at most " +
                      std::to_string(kMostQueries) + ", not " + std::to_string(queries));
  }
}

int grain_keys(const AttentionArgs& args, const BlockLayout& layout) {
  if (layout.wide) return wide_tile_keys(args.qk_dim);
  const int tile = tile_keys(row_bytes(args));
  const int key_bytes = 2 * row_bytes(args) * layout.heads();
  return args.splits > 0 ? tile : std::max(kGrainBytes / key_bytes * 8 / layout.warp_queries, tile);
}

int resident_workers(const AttentionArgs& args, const BlockLayout& layout) {
  const int blocks =
      layout.wide ? args.kv_heads * wide_blocks(args) : args.kv_heads / layout.heads();
  return std::max(layout.blocks / std::max(blocks, 1), 1);
}

// The costs below were fitted to times on an H100; docs/hopper-attention.md says how.
float bus_cost(const AttentionArgs& args, const BlockLayout& layout) {
  return static_cast<float>(grain_keys(args, layout) * 2 * row_bytes(args)) *
         static_cast<float>(args.kv_heads) / kBusBytesPerUs;
}

Costs wide_costs(const AttentionArgs& args, const BlockLayout& layout) {
  const bool fp8 = element_bytes(args.k.dtype) == 1;
  return {.tile = (fp8 ? 0.98f : 0.91f) * (args.qk_dim == 64 ? 1.25f : 1),
          .crowding = fp8 ? 1.45f : 1.25f,
          .bus = bus_cost(args, layout),
          .piece = 3.0f,
          .split = 1.45f,
          .slot = 1.0e-6f * static_cast<float>(args.q_tokens * args.heads * args.v_dim),
          .depth = 0.01f};
}

// With `in_place`, the last block of a request merges it. Otherwise a second kernel does.
Costs narrow_costs(const AttentionArgs& args, const BlockLayout& layout, bool in_place) {
  const int keys = tile_keys(row_bytes(args));
  const bool crowded = layout.warps() * layout.blocks >= kMostWarps * streaming_sm_count();
  const float products = static_cast<float>(keys * args.qk_dim) / 2048 * (crowded ? 1.5f : 1) *
                         (layout.warp_queries == 16 ? 1.53f : 1) *
                         (element_bytes(args.k.dtype) == 1 ? 0.74f : 1);
  const float tiles =
      static_cast<float>(grain_keys(args, layout)) / static_cast<float>(layout.turns() * keys);

  // Each thread's share of the output, in fours.
  const auto outputs = static_cast<float>(divide_up(
      layout.heads() * args.q_tokens * args.group() * args.v_dim / 4, layout.warps() * kLanes));
  return {.tile = tiles * (0.22f + 0.31f * products),
          .bus = bus_cost(args, layout),
          .piece = 3.3f + 0.15f * outputs,
          .split = in_place ? 0.85f + 0.3f * outputs : 1.6f,
          .depth = in_place ? 0.035f * outputs : 0.007f};
}

struct Sharing {
  WorkShape shape;
  bool in_place = false;
};

// The lengths are not known here, so a choice must suit a full batch and one long request alike.
Sharing choose_sharing(const AttentionArgs& args, const BlockLayout& layout) {
  WorkShape shape{
      .rows = args.batch,
      .most_tiles = divide_up(most_visible_keys(args), grain_keys(args, layout)),
      .queries = args.q_tokens * args.heads,
      .width = args.v_dim,
      .resident_workers = resident_workers(args, layout),
      .costs = layout.wide ? wide_costs(args, layout) : narrow_costs(args, layout, false),
      .forced_splits = args.splits};
  const Forecast full = forecast(shape, Filling::full), lone = forecast(shape, Filling::lone);
  if (!layout.wide) {
    constexpr float kLoneAllowance = 1.15f;
    WorkShape in_place = shape;
    in_place.costs = narrow_costs(args, layout, true);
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

Params make_params(const AttentionArgs& args, void* workspace) {
  require_supported(args);
  const BlockLayout layout = choose_layout(args);
  const Sharing sharing = choose_sharing(args, layout);
  const Schedule schedule(sharing.shape, workspace);
  unsigned* arrivals = nullptr;
  if (workspace != nullptr && sharing.in_place) {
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
