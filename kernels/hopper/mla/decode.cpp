#include "hopper/mla/decode.hpp"

#include <cstdint>
#include <string>

#include "hopper/common/device.hpp"
#include "hopper/common/tensor_map.hpp"
#include "hopper/mla/params.hpp"
#include "kvgate/kernel.hpp"

namespace kvgate::kernels::hopper::mla {
namespace {

int row_queries(const AttentionArgs& args) {
  return args.heads * (args.sparse ? 1 : args.q_tokens);
}

int block_queries(const Decode& decode) {
  if (decode.tune.queries > 0) return decode.tune.queries;
  const int queries = row_queries(decode.args);
  if (queries <= 16) return 16;
  return queries <= 32 ? 32 : kWideQueries;
}

int team_size(const Decode& decode) {
  return static_cast<int>(divide_up(row_queries(decode.args), block_queries(decode)));
}

// A CSR table's extent is known only on the device.
int64_t list_entries(const AttentionArgs& args) {
  if (args.sparse) return args.tokens * args.slots.count;
  if (args.table.indptr != nullptr) return 0;
  return (args.batch - 1) * args.table.row_stride + args.table.width;
}

void require(bool condition, const char* reason) {
  if (!condition) throw Unsupported(reason);
}

void require_supported(const AttentionArgs& args) {
  require_hopper();
  const bool packed = args.format == CacheFormat::mla_656;
  require(args.q.dtype == KVGATE_BF16 || args.q.dtype == KVGATE_F16, "q must be BF16 or FP16");
  require(packed || args.k.dtype == args.q.dtype || args.k.dtype == KVGATE_E4M3,
          "the cache must have the type of q, or be E4M3, or have 656-byte tokens");
  require(!packed || args.q.dtype == KVGATE_BF16, "656-byte tokens need a BF16 q");
  require(args.q_indptr == nullptr && args.tree_mask == nullptr,
          "packed queries and tree masks are not implemented");
  require(args.table.page_size > 0, "a page must hold at least one token");
  require(args.scale > 0.0f, "the softmax scale must be positive");
  require(row_queries(args) > 0 && row_queries(args) <= kWideQueries * sm_count(),
          "a request must have from 1 query to 64 per multiprocessor");
  require(args.tokens * args.heads <= INT32_MAX / mla_latent_dim,
          "out must have under 2^31 elements");
}

Schedule make_schedule(const Decode& decode) {
  const AttentionArgs& args = decode.args;
  const bool wide = block_queries(decode) == kWideQueries;
  return {{.rows = args.batch * (args.sparse ? args.q_tokens : 1),
           .most_tiles = divide_up(args.most_keys(), kTileKeys),
           .queries = row_queries(args),
           .width = mla_latent_dim,
           .resident_workers = sm_count() / team_size(decode),
           .piece_cost = wide ? 2 : 1,
           .split_cost = wide ? 8 : 2,
           .forced_splits = args.splits,
           .persistent = decode.persistent},
          decode.workspace};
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

std::size_t workspace_bytes(const Decode& decode) {
  require_supported(decode.args);
  return make_schedule(decode).workspace_bytes;
}

void plan(const Decode& decode) {
  require_supported(decode.args);
  launch_plan(decode.args, make_schedule(decode), decode.stream);
}

void run(const Decode& decode) {
  const AttentionArgs& args = decode.args;
  require_supported(args);
  Params params{.cache_map = {},
                .args = args,
                .schedule = make_schedule(decode),
                .block_queries = block_queries(decode),
                .team = team_size(decode),
                .cluster = 1,
                .list_entries = list_entries(args),
                .by_team = Divisor(team_size(decode)),
                .by_heads = Divisor(args.heads),
                .by_tokens = Divisor(args.q_tokens),
                .by_page = Divisor(args.table.page_size),
                .tune = decode.tune};
  if (params.schedule.workers == 0) return;
  params.merges = decode.persistent && params.schedule.may_split() && decode.tune.fuse != 0;
  if (loads_by_tma(args)) {
    params.cache_map = make_cache_map(args);
    params.cluster =
        params.team % 2 == 0 && params.block_queries == kWideQueries ? decode.tune.cluster : 1;
    launch_tma(params, decode.stream);
  } else if (args.k.dtype == args.q.dtype) {
    launch_gather(params, decode.stream);
  } else {
    launch_fp8(params, decode.stream);
  }
  if (!params.merges) launch_merge(params, decode.stream);
}

}  // namespace kvgate::kernels::hopper::mla
