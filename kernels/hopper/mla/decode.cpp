#include "hopper/mla/decode.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "common/numbers.hpp"
#include "hopper/common/device.hpp"
#include "hopper/common/tensor_map.hpp"
#include "hopper/mla/params.hpp"
#include "kvgate/kernel.hpp"
#include "split/estimate.hpp"

namespace kvgate::kernels::hopper::mla {
namespace {

int row_queries(const AttentionArgs& args) {
  return args.heads * (args.sparse ? 1 : args.q_tokens);
}

int rows(const AttentionArgs& args) {
  if (args.is_ragged()) return count_runs(args, args.q_tokens);
  return args.batch * (args.sparse ? args.q_tokens : 1);
}

// A ragged batch's requests are cut into runs of tokens that fill a block. From here on, `q_tokens`
// is the most that a row has.
Decode in_runs(Decode decode) {
  AttentionArgs& args = decode.args;
  if (args.is_ragged()) args.q_tokens = run_tokens(args, kWideQueries);
  return decode;
}

// The runs follow the schedule in the workspace.
TokenRun* runs_of(const Decode& decode, const Schedule& schedule) {
  if (!decode.args.is_ragged()) return nullptr;
  return reinterpret_cast<TokenRun*>(static_cast<char*>(decode.workspace) +
                                     schedule.workspace_bytes);
}

int64_t most_tiles(const AttentionArgs& args) { return divide_up(args.most_keys(), kTileKeys); }

void require(bool condition, const char* reason) {
  if (!condition) throw Unsupported(reason);
}

void require_supported(const AttentionArgs& args) {
  require_hopper();
  const bool packed = args.format != CacheFormat::plain;
  require(packed || args.k.dtype == args.out.dtype || args.k.dtype == KVGATE_E4M3,
          "the cache must have the type of out, or be E4M3, or have 656- or 584-byte tokens");
  require(!packed || args.q.dtype == KVGATE_BF16, "packed tokens need a BF16 q");
  require(!args.is_ragged() || !(args.has_tree() || args.sparse),
          "packed queries do not go with a tree mask or sparse lists");
  require(args.has_usual_latents(), "rows must have 512 + 64 values, or 656 or 584 bytes");
  require(args.pools_are_alike(), "both pools must have the same format");
  require(args.table.page_size > 0, "a page must hold at least one token");
  require(args.scale > 0.0f, "the softmax scale must be positive");
  require(row_queries(args) > 0 && row_queries(args) <= most_block_queries(args) * sm_count(),
          "a request must have from 1 query to a block of them per multiprocessor");
  require(args.tokens * args.heads <= INT32_MAX / mla_latent_dim,
          "out must have under 2^31 elements");
}

// If rows are few and cannot be long, each gets a cluster of this many blocks, which merge through
// shared memory. Otherwise 1.
int merging_cluster(const AttentionArgs& args) {
  constexpr int kLargest = 8;
  if (args.splits != 0 || row_queries(args) > kFewestQueries) return 1;

  // A cluster lies within one group of multiprocessors, so not all of them can be used.
  const int usable = sm_count() * 7 / 8;
  int blocks = 1;
  while (blocks < kLargest && blocks * 2 <= most_tiles(args) &&
         int64_t{rows(args)} * blocks * 2 <= usable) {
    blocks *= 2;
  }

  // A second tile costs more than the merge saves, unless there are blocks enough to fill the bus.
  const int tiles = int64_t{rows(args)} * blocks * 2 >= usable ? 2 : 1;
  return most_tiles(args) <= int64_t{tiles} * blocks ? blocks : 1;
}

// Times on an H100, in microseconds, by the queries of a block. docs/hopper-attention.md says how
// they were fitted.
struct BlockTimes {
  int queries;
  float fixed;  // Of a launch.
  float tile_16bit, tile_fp8, tile_656;
  float piece;
  float split;
};
constexpr std::array kBlockTimes{BlockTimes{kFewestQueries, 5.7f, 1.14f, 1.0f, 1.45f, 2.0f, 2.1f},
                                 BlockTimes{kWideQueries / 2, 7.2f, 1.31f, 1.2f, 1.65f, 3.2f, 1.7f},
                                 BlockTimes{kWideQueries, 7.9f, 1.29f, 1.55f, 2.1f, 7.3f, 4.2f}};

Costs costs_of(const AttentionArgs& args, const BlockTimes& times, int team) {
  const bool packed = args.format != CacheFormat::plain;
  const bool wide_keys = args.k.dtype == args.out.dtype;
  const float packed_bytes = args.format == CacheFormat::mla_656 ? 656 : 584;
  const float key_bytes = packed ? packed_bytes : wide_keys ? 1152 : 576;

  // Each further block of a team reads the tile again, mostly from L2.
  return {
      .tile = packed      ? times.tile_656
              : wide_keys ? times.tile_16bit
                          : times.tile_fp8,
      .bus = kTileKeys * key_bytes / kBusBytesPerUs * (1 + 0.03f * static_cast<float>(team - 1)),
      .piece = times.piece,
      .split = times.split,
      .slot = 0.0004f * static_cast<float>(row_queries(args)),
      .depth = 0.005f};
}

struct Layout {
  int block_queries = 0;
  int team = 0;
  WorkShape shape;
};

// Smaller blocks start and end sooner, and fill the GPU with fewer splits. But each reads all keys.
Layout choose_layout(const Decode& decode) {
  const AttentionArgs& args = decode.args;
  const int cluster = merging_cluster(args);
  const int multiprocessors = sm_count();
  Layout best;
  float best_time = INFINITY;
  for (const BlockTimes& times : kBlockTimes) {
    const auto team = static_cast<int>(divide_up(row_queries(args), times.queries));
    if (team > multiprocessors || times.queries > most_block_queries(args)) continue;
    const WorkShape shape{.rows = rows(args),
                          .most_tiles = most_tiles(args),
                          .queries = row_queries(args),
                          .width = mla_latent_dim,
                          .resident_workers = multiprocessors / team,
                          .costs = costs_of(args, times, team),
                          .forced_splits = cluster > 1 ? cluster : args.splits,
                          .persistent = decode.persistent,
                          .all_merge = decode.persistent && cluster == 1};
    if (const float time = times.fixed + forecast(shape, Filling::full).best; time < best_time) {
      best = {times.queries, team, shape};
      best_time = time;
    }
    if (team == 1) break;
  }
  return best;
}

Merging merging(const Decode& decode, const Schedule& schedule) {
  if (merging_cluster(decode.args) > 1) return Merging::in_cluster;
  return decode.persistent && schedule.may_split() ? Merging::in_grid : Merging::second_kernel;
}

// The bytes that `q` spans, or 0 if they would hold up the first tiles.
int small_query_bytes(const AttentionArgs& args) {
  constexpr int kMostBytes = 2 << 20;
  const int tokens = args.is_ragged() ? static_cast<int>(args.tokens) : args.q_tokens;
  const int64_t last_head = args.q.offset(args.batch - 1, tokens - 1, args.heads - 1);
  const int64_t bytes = (last_head + args.qk_dim) * float_bytes(args.q.dtype);
  const bool is_aligned = (reinterpret_cast<uintptr_t>(args.q.data) | bytes) % 16 == 0;
  return is_aligned && bytes > 0 && bytes <= kMostBytes ? static_cast<int>(bytes) : 0;
}

// The box is one group of a tile: its columns, rows and blocks. The other axes choose a group.
CUtensorMap make_cache_map(const AttentionArgs& args) {
  constexpr int kValueBytes = 2;
  const int64_t key_bytes = args.k.token_stride * kValueBytes;
  const int64_t page_bytes = args.pool_pages > 1 ? args.k.page_stride * kValueBytes : key_bytes;
  return make_tensor_map(args.k.data,
                         {{kBlockColumns, kValueBytes, kBlockColumns},
                          {kGroupRows, key_bytes, kGroupRows},
                          {kBlocks, int64_t{kBlockColumns} * kValueBytes, kBlocks},
                          {args.table.page_size / kGroupRows, kGroupRows * key_bytes, 1},
                          {args.pool_pages, page_bytes, 1}});
}

}  // namespace

std::size_t workspace_bytes(const Decode& given) {
  const Decode decode = in_runs(given);
  require_supported(decode.args);
  return Schedule(choose_layout(decode).shape, nullptr).workspace_bytes +
         (decode.args.is_ragged() ? sizeof(TokenRun) * rows(decode.args) : 0);
}

void plan(const Decode& given) {
  const Decode decode = in_runs(given);
  require_supported(decode.args);
  const Schedule schedule(choose_layout(decode).shape, decode.workspace);
  launch_plan(decode.args, schedule, runs_of(decode, schedule), decode.stream);
}

void run(const Decode& given) {
  const Decode decode = in_runs(given);
  const AttentionArgs& args = decode.args;
  require_supported(args);
  const auto [block_queries, team, shape] = choose_layout(decode);
  const Schedule schedule(shape, decode.workspace);
  if (schedule.workers == 0) return;
  const int sharers = loads_groups(args) && team % 2 == 0 && block_queries == kWideQueries ? 2 : 1;
  const int query_bytes = small_query_bytes(args);
  const auto query_lines =
      static_cast<int>(divide_up(query_bytes, schedule.workers * team * kLineBytes));
  const Params params{
      .opening = {schedule, team, args.sparse ? args.slots.data : args.table.pages,
                  args.known_entries()},
      .cache_scale = args.k.scale.data,
      .sharers = sharers,
      .merging = merging(decode, schedule),
      .cluster = sharers * merging_cluster(args),
      .query_share = query_lines * kLineBytes,
      .queries = static_cast<const char*>(args.q.data),
      .query_bytes = query_bytes,
      .by_team = Divisor(team),
      .by_heads = Divisor(args.heads),
      .by_tokens = Divisor(args.q_tokens),
      .by_page = Divisor(args.table.page_size),
      .runs = runs_of(decode, schedule),
      .block_queries = block_queries,
      .row_queries = shape.queries,
      .uneven_keys = args.sparse ? 0 : args.q_tokens - (args.has_tree() ? 0 : 1),
      .has_counts = args.slots.counts != nullptr || args.extra.slots.counts != nullptr,
      .by_extra_page = Divisor(std::max(args.extra.page_size, 1)),
      .args = args,
      .schedule = schedule,
      .cache_map = loads_groups(args) ? make_cache_map(args) : CUtensorMap{}};
  if (loads_groups(args)) {
    launch_groups(params, decode.stream);
  } else if (args.k.dtype == args.out.dtype) {
    launch_chunks(params, decode.stream);
  } else if (args.q.dtype == KVGATE_E4M3) {
    launch_fp8_queries(params, decode.stream);
  } else if (args.format == CacheFormat::plain) {
    launch_fp8(params, decode.stream);
  } else {
    launch_packed(params, decode.stream);
  }
  if (params.merging == Merging::second_kernel) launch_merge(params, decode.stream);
}

}  // namespace kvgate::kernels::hopper::mla
