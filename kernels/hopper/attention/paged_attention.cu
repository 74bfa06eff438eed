#include "hopper/attention/paged_attention.hpp"

#include <algorithm>
#include <bit>
#include <string>

#include "hopper/attention/output.cuh"
#include "hopper/attention/params.hpp"
#include "hopper/common/device.hpp"
#include "hopper/common/planner.cuh"
#include "kvgate/kernel.hpp"

namespace kvgate::kernels::hopper {
namespace attention {
namespace {

// Starting a piece, or merging it, takes about as long as a block needs to read this much.
[[maybe_unused]] constexpr int kPieceCostBytes = 32 << 10;

int row_bytes(const AttentionArgs& args) { return args.qk_dim * element_bytes(args.k.dtype); }

int block_warps(const AttentionArgs& args) {
  const unsigned fitting = kMaxSharedBytes / ring_bytes(row_bytes(args));
  return std::min(static_cast<int>(std::bit_floor(fitting)), tuning.warps);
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

// A block takes several KV heads only if the batch still has work for every block without a split.
BlockLayout choose_layout(const AttentionArgs& args) {
  const int queries = args.q_tokens * args.group();
  BlockLayout layout;
  layout.lockstep = tuning.lockstep;
  layout.warp_queries = queries <= 8 ? 8 : 16;
  layout.log_team_warps = log2_up(divide_up(queries, layout.warp_queries));
  layout.log_turns = log2_up(block_warps(args)) - layout.log_team_warps;
  const auto may_double_heads = [&] {
    const int heads = 2 * layout.heads();
    if (tuning.heads) return args.kv_heads % heads == 0 && heads <= tuning.heads;
    return args.kv_heads % heads == 0 &&
           int64_t{args.batch} * args.kv_heads / heads >= tuning.blocks;
  };
  while (layout.log_turns > 0 && may_double_heads()) {
    --layout.log_turns;
    ++layout.log_heads;
  }
  while (layout.cluster() < tuning.cluster &&
         int64_t{args.batch} * args.kv_heads * layout.cluster() * 2 <=
             tuning.blocks * layout.heads() &&
         args.splits == 0)
    ++layout.log_cluster;
  return layout;
}

WorkShape work_shape(const AttentionArgs& args, const BlockLayout& layout) {
  const int keys = tile_keys(row_bytes(args));
  int64_t most_keys = args.most_keys();
  if (args.window != 0)
    most_keys = std::min(most_keys, int64_t{args.window} + args.q_tokens + keys);
  const int cost = static_cast<int>(divide_up(tuning.cost * 1024 * layout.cluster(),
                                              2 * keys * row_bytes(args) * layout.heads()));
  return {.rows = args.batch,
          .most_tiles = divide_up(most_keys, keys),
          .queries = args.q_tokens * args.heads,
          .width = args.v_dim,
          .resident_workers =
              std::max(tuning.blocks * layout.heads() / (args.kv_heads * layout.cluster()), 1),
          .piece_cost = cost,
          .split_cost = cost,
          .forced_splits = args.splits};
}

std::size_t arrivals_bytes(const AttentionArgs& args) {
  return sizeof(unsigned) * args.batch * args.kv_heads * 16;
}

Params make_params(const AttentionArgs& args, void* workspace) {
  require_supported(args);
  const BlockLayout layout = choose_layout(args);
  const Schedule schedule(work_shape(args, layout), workspace);
  unsigned* arrivals = nullptr;
  if (workspace != nullptr && tuning.merge == 0) {
    arrivals =
        reinterpret_cast<unsigned*>(static_cast<char*>(workspace) + schedule.workspace_bytes);
  }
  return {.schedule = schedule,
          .layout = layout,
          .group = Divisor(args.group()),
          .page_size = Divisor(args.table.page_size),
          .inverse_softcap = args.softcap != 0.0f ? 1.0f / args.softcap : 0.0f,
          .arrivals = arrivals,
          .eviction = static_cast<uint64_t>(tuning.evict ? Eviction::first : Eviction::normal),
          .prefetch = tuning.prefetch,
          .table_entries = args.table.indptr != nullptr
                               ? 0u
                               : static_cast<unsigned>((args.batch - 1) * args.table.row_stride +
                                                       args.table.width),
          .args = args};
}

// The tiles that a request's queries see, for the planner.
struct Requests {
  __device__ RowExtent extent(int request) const {
    const int tokens = args.queries(request).count;
    const int length = tokens > 0 ? args.table.length(request) : 0;
    return {first_visible_key(args, length, tokens) / tile_keys,
            (length + tile_keys - 1) / tile_keys, length};
  }

  AttentionArgs args;
  int tile_keys;
};

// Where the merge kernel sends its results.
struct MergedOutput {
  __device__ void write(const Merged& merged) const {
    const TokenRange tokens = args.queries(merged.row);
    const int token = merged.query / args.heads;
    if (token < tokens.count)
      write_output(args,
                   {merged.row, tokens.first + token, merged.query % args.heads, merged.column},
                   {merged.values, merged.lse});
  }

  AttentionArgs args;
};

auto launcher_for(kvgate_dtype cache) {
  switch (cache) {
    case KVGATE_BF16:
      return launch_for_cache<KVGATE_BF16>;
    case KVGATE_F16:
      return launch_for_cache<KVGATE_F16>;
    case KVGATE_E5M2:
      return launch_for_cache<KVGATE_E5M2>;
    default:
      return launch_for_cache<KVGATE_E4M3>;
  }
}

}  // namespace
}  // namespace attention

std::size_t paged_attention_workspace_bytes(const AttentionArgs& args) {
  return attention::make_params(args, nullptr).schedule.workspace_bytes +
         attention::arrivals_bytes(args);
}

void plan_paged_attention(const AttentionArgs& args, void* workspace, cudaStream_t stream) {
  using namespace attention;
  const Params params = make_params(args, workspace);
  if (params.arrivals != nullptr) {
    check_cuda(cudaMemsetAsync(params.arrivals, 0, arrivals_bytes(args), stream),
               "clearing the counters");
  }
  launch_planner(params.schedule, Requests{args, tile_keys(row_bytes(args))}, stream);
}

void run_paged_attention(const AttentionArgs& args, void* workspace, cudaStream_t stream) {
  using namespace attention;
  const Params params = make_params(args, workspace);
  if (args.tokens == 0) return;
  launcher_for(args.k.dtype)(params, stream);
  if (params.arrivals == nullptr) launch_merge(params.schedule, MergedOutput{args}, stream);
}

}  // namespace kvgate::kernels::hopper
