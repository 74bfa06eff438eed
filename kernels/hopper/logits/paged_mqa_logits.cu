#include "hopper/logits/paged_mqa_logits.hpp"

#include <string>

#include "hopper/common/device.hpp"
#include "hopper/logits/kernel.cuh"
#include "split/planner.cuh"

namespace kvgate::kernels::hopper {
namespace {

// Starting a piece takes about as long as reading this many tiles.
constexpr int kPieceCost = 16;

void require_supported(const LogitsArgs& args) {
  if (args.fp4) throw Unsupported("MXFP4 is not implemented");
  require_hopper();
  if (args.dtype != KVGATE_E4M3 || args.preshuffled) {
    throw Unsupported("needs E4M3 values, stored token by token");
  }
  if (args.dim != 32 && args.dim != 64 && args.dim != 128) {
    throw Unsupported("needs a head dim of 32, 64 or 128, not " + std::to_string(args.dim));
  }
  if (args.heads > 64)
    throw Unsupported("needs at most 64 heads, not " + std::to_string(args.heads));
  if (args.q_tokens > kMostTokens) {
    throw Unsupported("needs at most " + std::to_string(kMostTokens) + " query tokens, not " +
                      std::to_string(args.q_tokens));
  }
}

// Pieces write their own logits, so there are no partial results and no merge.
Schedule make_schedule(const LogitsArgs& args, void* workspace) {
  require_supported(args);
  return {{.rows = args.batch,
           .most_tiles = divide_up(args.max_len, kTileKeys),
           .resident_workers = streaming_sm_count(),
           .costs = {.piece = kPieceCost}},
          workspace};
}

// The tiles that a request's last query sees, for the planner.
struct Requests {
  __device__ RowExtent extent(int request) const {
    const int length = lengths[(int64_t{request} + 1) * q_tokens - 1];
    return {0, static_cast<int>(divide_up(length, kTileKeys)), length};
  }

  const int32_t* lengths;
  int q_tokens;
};

template <class C>
void launch_config(const LogitsArgs& args, const Schedule& schedule, cudaStream_t stream) {
  using Shared = typename C::Shared;
  const std::size_t unused = (kMostTokens - args.q_tokens) * C::kHeads * kQueryRowBytes;
  launch(
      logits_kernel<C>,
      {.grid = dim3(schedule.workers),
       .threads = kThreads,
       .shared_bytes = sizeof(Shared) - unused,
       .stream = stream},
      Params{{schedule, 1, args.page_table, args.table_entries()}, Divisor(args.page_size), args});
}

template <int kHeads>
auto launcher_for(int dim) {
  if (dim == 32) return launch_config<Config<kHeads, 32>>;
  return dim == 64 ? launch_config<Config<kHeads, 64>> : launch_config<Config<kHeads, 128>>;
}

}  // namespace

std::size_t paged_mqa_logits_workspace_bytes(const LogitsArgs& args) {
  return make_schedule(args, nullptr).workspace_bytes;
}

void plan_paged_mqa_logits(const LogitsArgs& args, void* workspace, cudaStream_t stream) {
  const Schedule schedule = make_schedule(args, workspace);
  if (args.rows() > 0) launch_planner(schedule, Requests{args.lengths, args.q_tokens}, stream);
}

void run_paged_mqa_logits(const LogitsArgs& args, void* workspace, cudaStream_t stream) {
  const Schedule schedule = make_schedule(args, workspace);
  if (args.rows() == 0) return;
  (args.heads <= 32 ? launcher_for<32>(args.dim) : launcher_for<64>(args.dim))(args, schedule,
                                                                               stream);
}

}  // namespace kvgate::kernels::hopper
