// The kernels that run before and after the attention.
#include "gpu/sm90.cuh"
#include "hopper/common/device.hpp"
#include "hopper/mla/params.hpp"
#include "hopper/mla/queries.cuh"
#include "split/merge.cuh"
#include "split/planner.cuh"

namespace kvgate::kernels::hopper::mla {
namespace {

// A warp for each request cuts its tokens into runs. One more warp empties the rows that are left.
__global__ void list_runs(const AttentionArgs args, TokenRun* runs, int rows) {
  const int request = static_cast<int>(blockIdx.x), most = args.q_tokens;
  const auto runs_of = [&](int of) {
    return static_cast<int>(divide_up(args.queries(of).count, most));
  };
  int first = 0;
  for (int earlier = lane_index(); earlier < request; earlier += kWarpSize)
    first += runs_of(earlier);
  first = __reduce_add_sync(kAllLanes, first);
  if (request == args.batch) {
    for (int row = first + lane_index(); row < rows; row += kWarpSize) runs[row] = {};
    return;
  }
  const TokenRange all = args.queries(request);
  for (int run = lane_index(); run < runs_of(request); run += kWarpSize) {
    const int before = run * most, count = min(most, all.count - before);
    runs[first + run] = {request, {all.first + before, count}, all.count - before - count};
  }
}

struct Rows {
  __device__ RowExtent extent(int row) const {
    const int length = keys(row);
    return {0, static_cast<int>(divide_up(length, kTileKeys)), length};
  }

  // That the row's last token may see.
  __device__ int keys(int row) const {
    if (args.sparse) return static_cast<int>(args.most_keys());
    if (runs == nullptr) return args.table.length(row);
    const TokenRun run = runs[row];
    return run.tokens.count == 0 ? 0 : max(args.table.length(run.request) - run.later, 0);
  }

  AttentionArgs args;
  const TokenRun* runs;
};

}  // namespace

void launch_plan(const AttentionArgs& args, const Schedule& schedule, TokenRun* runs,
                 cudaStream_t stream) {
  if (runs != nullptr) {
    launch(list_runs, {.grid = dim3(args.batch + 1), .threads = kWarpSize, .stream = stream}, args,
           runs, schedule.shape.rows);
  }
  launch_planner(schedule, Rows{args, runs}, stream);
}

void launch_merge(const Params& params, cudaStream_t stream) {
  split::launch_merge<Sm90>(params.schedule, MergedOutput<Params>{params}, sm_count(), stream);
}

}  // namespace kvgate::kernels::hopper::mla
