// The choice of a kernel and of its blocks' layout, and what their steps cost.
#include "mma/attention/tuning.hpp"

#include <algorithm>
#include <bit>

namespace kvgate::kernels::mma::paged_attention {
namespace {

constexpr int kLanes = 32;
constexpr int kSchedulers = 4;

// More warps a multiprocessor would not all have the 255 registers that they may need.
int resident_blocks(const AttentionArgs& args, const Gpu& gpu, int warps) {
  return std::min(gpu.blocks_that_fit(warps * ring_bytes(row_bytes(args))), kMostWarps / warps);
}

BlockLayout choose_layout(const AttentionArgs& args, const Gpu& gpu) {
  const int64_t queries = int64_t{args.q_tokens} * args.group();
  const int multiprocessors = gpu.streaming_multiprocessors();
  const bool has_wide = has_wide_kernel(args.qk_dim);
  if (queries > 16 && has_wide) {
    const int fitting = gpu.blocks_that_fit(wide_shared_bytes(row_bytes(args)));
    return wide_layout(multiprocessors * std::min(fitting, kWideBlocksPerSm));
  }
  const unsigned fitting = std::min(gpu.shared_bytes / ring_bytes(row_bytes(args)), kMostWarps);
  return spread_warps(
      args,
      {.log_turns = std::countr_zero(std::bit_floor(fitting)),
       .warp_queries = queries > 8 && has_wide ? 16 : 8},
      [&](int warps) { return multiprocessors * resident_blocks(args, gpu, warps); });
}

// The cycles below were measured on an H100; the GPU's own clock and rates turn them into times.
float bus_cost(const AttentionArgs& args, const Gpu& gpu, int grain) {
  return static_cast<float>(grain * 2 * row_bytes(args)) * static_cast<float>(args.kv_heads) /
         gpu.bytes_per_us;
}

// For which a warp holds its scheduler's tensor core or integer unit, for this many keys.
float busy_cycles(const AttentionArgs& args, const Gpu& gpu, int keys, int queries) {
  const float operands = static_cast<float>(keys * (args.qk_dim + args.v_dim)) / 256;
  const float widening = element_bytes(args.k.dtype) == 1 ? 16 : 0;
  return operands * (static_cast<float>(queries) / 8 * gpu.mma_cycles + widening);
}

Costs wide_costs(const AttentionArgs& args, const Gpu& gpu, const BlockLayout& layout, int grain) {
  const float busy = busy_cycles(args, gpu, grain, 16);
  const float alone = 600 + busy;
  const bool shared = layout.blocks > gpu.multiprocessors;
  return {.tile = gpu.microseconds(alone),
          .crowding = shared ? (alone + 0.7f * busy) / alone : 1,
          .bus = bus_cost(args, gpu, grain),
          .piece = gpu.microseconds(6000),
          .split = gpu.microseconds(6000),
          .slot = 3 * static_cast<float>(rows_of(args, layout).tokens * args.heads * args.v_dim) /
                  gpu.bytes_per_us,
          .depth = gpu.microseconds(20)};
}

Costs narrow_costs(const AttentionArgs& args, const Gpu& gpu, const BlockLayout& layout, int grain,
                   bool in_place) {
  const int keys = tile_keys(row_bytes(args));
  const auto sharers = static_cast<float>(
      divide_up(int64_t{layout.warps()} * layout.blocks, kSchedulers * gpu.multiprocessors));
  const float loading = static_cast<float>(keys * row_bytes(args)) / 12;
  const float tile = 430 + loading + sharers * busy_cycles(args, gpu, keys, layout.warp_queries);
  const float tiles = static_cast<float>(grain) / static_cast<float>(layout.turns() * keys);

  // Each thread's share of the output, in fours.
  const auto outputs = static_cast<float>(divide_up(
      layout.heads() * block_queries(args, layout) * args.v_dim / 4, layout.warps() * kLanes));
  return {.tile = gpu.microseconds(tiles * tile),
          .bus = bus_cost(args, gpu, grain),
          .piece = gpu.microseconds(6500 + 300 * outputs),
          .split = gpu.microseconds(in_place ? 1700 + 600 * outputs : 6000),
          .depth = gpu.microseconds(in_place ? 70 * outputs : 14)};
}

}  // namespace

Tuning tune(const AttentionArgs& args, const Gpu& gpu) {
  require_supported(args);
  const BlockLayout layout = choose_layout(args, gpu);
  if (layout.wide) {
    const int grain = wide_tile_keys(row_bytes(args));
    return {layout, grain, wide_costs(args, gpu, layout, grain)};
  }
  const int grain = narrow_grain(args, layout);
  return {layout, grain, narrow_costs(args, gpu, layout, grain, false),
          narrow_costs(args, gpu, layout, grain, true)};
}

}  // namespace kvgate::kernels::mma::paged_attention
