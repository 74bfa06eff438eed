// The kernels that run before and after the attention.
#include "gpu/sm90.cuh"
#include "hopper/common/device.hpp"
#include "hopper/mla/params.hpp"
#include "hopper/mla/queries.cuh"
#include "split/merge.cuh"
#include "split/planner.cuh"
#include "split/token_runs.cuh"

namespace kvgate::kernels::hopper::mla {
namespace {

struct Rows {
  __device__ RowExtent extent(int row) const {
    const int length = keys(row);
    return {0, static_cast<int>(divide_up(length, kTileKeys)), length};
  }

  // That the row's last token may see.
  __device__ int keys(int row) const {
    if (args.sparse) return static_cast<int>(args.most_keys());
    return runs == nullptr ? args.table.length(row) : runs[row].keys(args.table);
  }

  AttentionArgs args;
  const TokenRun* runs;
};

}  // namespace

void launch_plan(const AttentionArgs& args, const Schedule& schedule, TokenRun* runs,
                 cudaStream_t stream) {
  if (runs != nullptr) launch_list_runs<Sm90>(args, args.q_tokens, runs, stream);
  launch_planner(schedule, Rows{args, runs}, stream);
}

void launch_merge(const Params& params, cudaStream_t stream) {
  split::launch_merge<Sm90>(params.schedule, MergedOutput<Params>{params}, sm_count(), stream);
}

}  // namespace kvgate::kernels::hopper::mla
