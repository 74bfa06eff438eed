#include <algorithm>
#include <string>

#include "mma/kernels.hpp"
#include "mma/logits/kernel.cuh"
#include "split/planner.cuh"

namespace kvgate::kernels::mma::paged_mqa_logits {
namespace {

constexpr int kMostHeads = 160;
static_assert(sizeof(Shared<128>) + kMostHeads / kGroupHeads * sizeof(HeadGroup<128>) <=
              kLeastSharedBytes);

// Starting a piece takes about as long as reading this many tiles.
constexpr int kPieceCost = 16;

void require_supported(const LogitsArgs& args) {
  if (args.fp4) throw Unsupported("MXFP4 is not implemented");
  if (args.dtype != KVGATE_E4M3 || args.preshuffled) {
    throw Unsupported("needs E4M3 values, stored token by token");
  }
  if (args.dim != 32 && args.dim != 64 && args.dim != 128) {
    throw Unsupported("needs a head dim of 32, 64 or 128, not " + std::to_string(args.dim));
  }
  if (args.heads > kMostHeads) {
    throw Unsupported("needs at most " + std::to_string(kMostHeads) + " heads, not " +
                      std::to_string(args.heads));
  }
}

// The kernel for a head dim, and the shared memory that it needs.
struct Instance {
  void (*kernel)(Params);
  int fixed_bytes;
  int group_bytes;
};

template <int kDim>
Instance instance() {
  return {logits_kernel<kDim>, sizeof(Shared<kDim>), sizeof(HeadGroup<kDim>)};
}

struct Job {
  Job(const LogitsArgs& args, const Context& context)
      : kernel(args.dim == 32   ? instance<32>()
               : args.dim == 64 ? instance<64>()
                                : instance<128>()),
        groups(static_cast<int>(divide_up(std::max(args.heads, 1), kGroupHeads))),
        runs(static_cast<int>(divide_up(std::max(args.q_tokens, 1), most_tokens(context.gpu)))),
        run_tokens(static_cast<int>(divide_up(args.q_tokens, runs))),
        // Pieces write their own logits, so there are no partial results and no merge.
        schedule({.rows = args.batch * runs,
                  .most_tiles = divide_up(args.max_len, kTileKeys),
                  .resident_workers = context.gpu.multiprocessors,
                  .costs = {.piece = kPieceCost}},
                 context.workspace),
        params{.opening = {schedule, 1, args.page_table, args.table_entries()},
               .page_size = Divisor(args.page_size),
               .runs = Divisor(runs),
               .groups = Divisor(groups),
               .run_tokens = run_tokens,
               .args = args} {}

  int most_tokens(const Gpu& gpu) const {
    return std::min((gpu.shared_bytes - kernel.fixed_bytes) / (groups * kernel.group_bytes),
                    kMostTokens);
  }

  Instance kernel;
  int groups;
  int runs;
  int run_tokens;
  Schedule schedule;
  Params params;
};

Job job_for(const LogitsArgs& args, const Context& context) {
  require_supported(args);
  return {args, context};
}

// The tiles that a run's last query sees, for the planner.
struct RunKeys {
  __device__ RowExtent extent(int row) const {
    const Run run(params, row);
    const int length = params.args.lengths[run.first_row + run.tokens - 1];
    return {0, static_cast<int>(divide_up(length, kTileKeys)), length};
  }

  Params params;
};

}  // namespace

std::size_t workspace_bytes(const LogitsArgs& args, const Context& context) {
  return job_for(args, context).schedule.workspace_bytes;
}

void plan(const LogitsArgs& args, const Context& context) {
  const Job job = job_for(args, context);
  if (args.rows() > 0) launch_planner(job.schedule, RunKeys{job.params}, context.stream);
}

void run(const LogitsArgs& args, const Context& context) {
  const Job job = job_for(args, context);
  if (args.rows() == 0) return;
  const int bytes = job.kernel.fixed_bytes + job.run_tokens * job.groups * job.kernel.group_bytes;
  launch(job.kernel.kernel,
         {.grid = dim3(job.schedule.workers),
          .threads = kThreads,
          .shared_bytes = static_cast<std::size_t>(bytes),
          .stream = context.stream},
         job.params);
}

}  // namespace kvgate::kernels::mma::paged_mqa_logits
