// Chooses the kernel, and how its blocks are laid out, from shapes alone.
#include <algorithm>
#include <bit>

#include "hopper/attention/tuning.hpp"
#include "hopper/common/device.hpp"

namespace kvgate::kernels::hopper {
namespace {

using namespace attention;

// A block reads this much in about ten times as long as it takes to start or to merge.
constexpr int kLongRunBytes = 512 << 10;

// Up to this size, an FP8 cache is read in little more than the time to start and end.
constexpr int kSmallCacheBytes = 32 << 20;

// Small rows give the wide kernel too little to read for each of its steps. And two warps widen an
// FP8 tile twice in less time than it takes to store it once.
int most_narrow_queries(const AttentionArgs& args, int64_t most_bytes) {
  if (!has_double_warps(args.k.dtype, args.qk_dim)) return 8;
  const bool teams =
      element_bytes(args.k.dtype) == 1 && args.qk_dim <= 128 && most_bytes > kSmallCacheBytes;
  return teams ? 32 : 16;
}

}  // namespace

BlockLayout choose_layout(const AttentionArgs& args) {
  const int64_t queries = int64_t{args.q_tokens} * args.group();
  const int64_t most_bytes =
      most_visible_keys(args) * 2 * row_bytes(args) * args.batch * args.kv_heads;
  const bool many = queries > most_narrow_queries(args, most_bytes);
  if (many && has_wide_kernel(args.qk_dim)) {
    return {.wide = true, .blocks = streaming_sm_count() * kWideBlocksPerSm};
  }

  const unsigned fitting = kMaxSharedBytes / ring_bytes(row_bytes(args));
  BlockLayout layout;
  layout.warp_queries = queries <= 8 || many ? 8 : 16;
  layout.log_team_warps = queries <= 16 || many ? 0 : 1;
  layout.log_turns = std::countr_zero(std::bit_floor(std::min<unsigned>(fitting, kMostWarps))) -
                     layout.log_team_warps;
  const int resident_warps = streaming_sm_count() * layout.warps();
  layout = spread_warps(args, layout, [&](int warps) { return resident_warps / warps; });

  // Blocks that stream a long run of one KV head end closer together with fewer tiles in flight.
  // Short rows, small pages and many queries need all the warps to hide their latencies.
  if (layout.turns() == kMostWarps && most_bytes >= int64_t{kLongRunBytes} * layout.blocks &&
      row_bytes(args) >= 128 && args.table.page_size >= 16 && layout.warp_queries == 8) {
    --layout.log_turns;
  }
  return layout;
}

}  // namespace kvgate::kernels::hopper
