// What the attention kernels' steps cost.
#include "hopper/attention/tuning.hpp"

#include "hopper/common/device.hpp"

namespace kvgate::kernels::hopper {
namespace {

using namespace attention;

constexpr int kLanes = 32;

int grain_keys(const AttentionArgs& args, const BlockLayout& layout) {
  return layout.wide ? wide_tile_keys(args.qk_dim) : narrow_grain(args, layout);
}

// The costs below were fitted to times on an H100; docs/hopper-attention.md says how.
float bus_cost(const AttentionArgs& args, const BlockLayout& layout) {
  return static_cast<float>(grain_keys(args, layout) * 2 * row_bytes(args)) *
         static_cast<float>(args.kv_heads) / kBusBytesPerUs;
}

Costs wide_costs(const AttentionArgs& args, const BlockLayout& layout) {
  const bool fp8 = element_bytes(args.k.dtype) == 1;
  const bool paired = layout.queries() > kWideQueries;
  const float tile = (fp8 ? 0.98f : 0.91f) * (args.qk_dim == 64 ? 1.25f : 1);
  return {
      .tile = paired ? 1.55f : tile,
      .crowding = paired ? 1 : (fp8 ? 1.45f : 1.25f),
      .bus = bus_cost(args, layout),
      .piece = 3.0f,
      .split = 1.45f,
      .slot = 1.0e-6f * static_cast<float>(rows_of(args, layout).tokens * args.heads * args.v_dim),
      .depth = 0.01f};
}

// With `in_place`, the last block of a request merges it. Otherwise a second kernel does.
Costs narrow_costs(const AttentionArgs& args, const BlockLayout& layout, bool in_place) {
  const int keys = tile_keys(row_bytes(args));
  const bool crowded = layout.warps() * layout.blocks >= kMostWarps * streaming_sm_count();
  const float products = static_cast<float>(keys * (args.qk_dim + args.v_dim)) / 4096 *
                         (crowded ? 1.5f : 1) * (layout.warp_queries == 16 ? 1.53f : 1) *
                         (element_bytes(args.k.dtype) == 1 ? 0.74f : 1);
  const float tiles =
      static_cast<float>(grain_keys(args, layout)) / static_cast<float>(layout.turns() * keys);

  // Each thread's share of the output, in fours.
  const auto outputs = static_cast<float>(divide_up(
      layout.heads() * block_queries(args, layout) * args.v_dim / 4, layout.warps() * kLanes));
  return {.tile = tiles * (0.22f + 0.31f * products),
          .bus = bus_cost(args, layout),
          .piece = 3.3f + 0.15f * outputs,
          .split = in_place ? 0.85f + 0.3f * outputs : 1.6f,
          .depth = in_place ? 0.035f * outputs : 0.007f};
}

}  // namespace

Tuning tune_attention(const AttentionArgs& args, Pass pass) {
  require_hopper();
  require_supported(args);
  const BlockLayout layout = choose_layout(args, pass);
  const int grain = grain_keys(args, layout);
  if (layout.wide) return {layout, grain, wide_costs(args, layout)};
  return {layout, grain, narrow_costs(args, layout, false), narrow_costs(args, layout, true)};
}

}  // namespace kvgate::kernels::hopper
