// Chooses the size of the blocks, from shapes alone.
#include "mma/mla/params.hpp"

#include <cmath>

#include "kvgate/kernel.hpp"
#include "split/estimate.hpp"

namespace kvgate::kernels::mma::mla {
namespace {

constexpr int kMostBlockQueries = 64;

int64_t row_queries(const AttentionArgs& args) {
  return int64_t{args.heads} * (args.sparse ? 1 : args.q_tokens);
}

// A tree's tokens may see later ones, so they stay together.
bool has_runs(const AttentionArgs& args) { return args.is_ragged() && !args.has_tree(); }

int64_t rows(const AttentionArgs& args) {
  if (has_runs(args)) return count_runs(args, args.q_tokens);
  return int64_t{args.batch} * (args.sparse ? args.q_tokens : 1);
}

void require(bool condition, const char* reason) {
  if (!condition) throw Unsupported(reason);
}

void require_supported(const AttentionArgs& args) {
  require(args.k.dtype != KVGATE_E4M3_FNUZ, "NVIDIA's GPUs have no E4M3 FNUZ");
  require(args.format == CacheFormat::plain || args.q.dtype == KVGATE_BF16,
          "packed tokens need a BF16 q");
  require(args.has_usual_latents(), "rows must have 512 + 64 values, or 656 or 584 bytes");
  require(args.pools_are_alike(), "both pools must have the same format");
  require(args.table.page_size > 0, "a page must hold at least one token");
  require(rows(args) * row_queries(args) <= INT32_MAX / mla_latent_dim * 4,
          "the batch, with its padding, must have under 2^24 queries");
}

Keys keys_of(const AttentionArgs& args) {
  if (args.format == CacheFormat::mla_656) return Keys::packed_656;
  if (args.format == CacheFormat::mla_584) return Keys::packed_584;
  return args.k.dtype == args.out.dtype ? Keys::plain_16bit : Keys::plain_fp8;
}

struct Choice {
  int block_queries = 0;
  int team = 0;
  WorkShape shape;
  float time = INFINITY;
};

// The cycles were measured on an H100; the GPU's own clock and rates turn them into times.
Choice with_blocks_of(int queries, const AttentionArgs& args, const Gpu& gpu) {
  constexpr float kProductsPer16 = 34;  // Of a warp, for 16 queries and a tile.
  constexpr float kL2OverMemory = 1.7f;
  const Keys keys = keys_of(args);
  const auto team = static_cast<int>(std::max<int64_t>(divide_up(row_queries(args), queries), 1));
  const int sharers =
      std::min(gpu.blocks_that_fit(shared_bytes(keys, queries)), 2 / crews(queries));
  const float chores = keys == Keys::plain_16bit ? 280 : keys == Keys::plain_fp8 ? 440 : 520;
  const float products = static_cast<float>(queries) / 16 * kProductsPer16 * gpu.mma_cycles;
  const float busy = products + static_cast<float>(crews(queries)) * chores;
  const float alone = busy + (crews(queries) == 1 ? 450 : 100);
  const float start = 5000 + 100 * static_cast<float>(queries);

  // Each further block of a team reads the tile again, mostly from L2.
  const float reads =
      std::max(1 + 0.03f * static_cast<float>(team - 1), static_cast<float>(team) / kL2OverMemory);
  const int key_bytes = value_bytes(keys) + scale_bytes(keys);
  const float slot_bytes = static_cast<float>(row_queries(args)) * mla_latent_dim * sizeof(float);
  const WorkShape shape{
      .rows = static_cast<int>(rows(args)),
      .most_tiles = divide_up(args.most_keys(), kTileKeys),
      .queries = static_cast<int>(row_queries(args)),
      .width = mla_latent_dim,
      .resident_workers = std::max(gpu.multiprocessors * sharers / team, 1),
      .costs = {.tile = gpu.microseconds(alone),
                .crowding = sharers > 1 ? (2 * busy + 350) / alone : 1,
                .bus = static_cast<float>(kTileKeys * key_bytes) * reads / gpu.bytes_per_us,
                .piece = gpu.microseconds(start),
                .split = gpu.microseconds(5000),
                .slot = slot_bytes / gpu.bytes_per_us,
                .depth = gpu.microseconds(10)},
      .forced_splits = args.splits};

  // A team that is larger than the GPU takes several rounds.
  const auto rounds = static_cast<float>(divide_up(team, gpu.multiprocessors * sharers));
  return {queries, team, shape,
          rounds * (gpu.microseconds(start) + forecast(shape, Filling::full).best)};
}

// Smaller blocks start and end sooner, and fill the GPU with fewer splits. But each reads all keys.
Choice choose(const AttentionArgs& args, const Gpu& gpu) {
  Choice best;
  for (const int queries : {16, 32, kMostBlockQueries}) {
    const Choice choice = with_blocks_of(queries, args, gpu);
    if (choice.time < best.time) best = choice;
    if (choice.team == 1) break;
  }
  return best;
}

}  // namespace

Params make_params(const AttentionArgs& given, const Gpu& gpu, void* workspace) {
  AttentionArgs args = given;
  if (has_runs(args)) args.q_tokens = run_tokens(args, kMostBlockQueries);
  require_supported(args);
  const Choice choice = choose(args, gpu);
  const Schedule schedule(choice.shape, workspace);

  // The runs follow the schedule.
  const std::size_t runs_bytes = has_runs(args) ? sizeof(TokenRun) * choice.shape.rows : 0;
  TokenRun* runs = nullptr;
  if (workspace != nullptr && runs_bytes > 0)
    runs = reinterpret_cast<TokenRun*>(static_cast<char*>(workspace) + schedule.workspace_bytes);
  return {.args = args,
          .schedule = schedule,
          .keys = keys_of(args),
          .block_queries = choice.block_queries,
          .team = Divisor(choice.team),
          .heads = Divisor(std::max(args.heads, 1)),
          .tokens = Divisor(std::max(args.q_tokens, 1)),
          .page_size = Divisor(args.table.page_size),
          .extra_page_size = Divisor(std::max(args.extra.page_size, 1)),
          .entry_keys = Divisor(args.sparse ? 1 : args.table.page_size),
          .widening = {args.k.dtype, args.out.dtype},
          .runs = runs,
          .workspace_bytes = schedule.workspace_bytes + runs_bytes};
}

}  // namespace kvgate::kernels::mma::mla
