// Chooses the kernel, and how its blocks are laid out, from shapes alone.
#include <algorithm>
#include <bit>

#include "attention/shared_prefix.hpp"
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

// A wide pass over a shared prefix is bound by math, so it runs beside the pass over the requests'
// own keys. That one leaves it the shared memory of one block on each multiprocessor.
int narrow_shared_bytes(const AttentionArgs& args, Pass pass) {
  const bool shares =
      pass == Pass::own_keys && choose_layout(as_one_request(args), Pass::prefix).wide;
  return shares ? kMaxSharedBytes / kWideBlocksPerSm : kMaxSharedBytes;
}

// Two warpgroups fit there only by sharing their tiles. They then keep in step, so without that
// other pass, two blocks are quicker. One or three warpgroups' worth of queries would leave too
// many idle.
BlockLayout wide_blocks(const AttentionArgs& args, Pass pass, int64_t queries) {
  const int64_t warpgroups = divide_up(queries, kWideQueries);
  const bool pairs = pass == Pass::prefix && has_paired_warpgroups(args.qk_dim) &&
                     (warpgroups % 2 == 0 || warpgroups > 4);
  return pairs ? wide_layout(streaming_sm_count(), 1)
               : wide_layout(streaming_sm_count() * kWideBlocksPerSm);
}

}  // namespace

BlockLayout choose_layout(const AttentionArgs& args, Pass pass) {
  const int64_t queries = int64_t{args.q_tokens} * args.group();
  const int64_t most_bytes =
      most_visible_keys(args) * 2 * row_bytes(args) * args.batch * args.kv_heads;
  const bool many = queries > most_narrow_queries(args, most_bytes);
  if (many && has_wide_kernel(args.qk_dim)) return wide_blocks(args, pass, queries);

  const unsigned fitting = narrow_shared_bytes(args, pass) / ring_bytes(row_bytes(args));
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
