// The kernels that run before and after the attention.
#include "gpu/sm90.cuh"
#include "hopper/common/device.hpp"
#include "hopper/mla/params.hpp"
#include "hopper/mla/queries.cuh"
#include "split/merge.cuh"
#include "split/planner.cuh"

namespace kvgate::kernels::hopper::mla {
namespace {

struct Rows {
  __device__ RowExtent extent(int row) const {
    const int length = args.sparse ? static_cast<int>(args.most_keys()) : args.table.length(row);
    return {0, static_cast<int>(divide_up(length, kTileKeys)), length};
  }

  AttentionArgs args;
};

}  // namespace

void launch_plan(const AttentionArgs& args, const Schedule& schedule, cudaStream_t stream) {
  launch_planner(schedule, Rows{args}, stream);
}

void launch_merge(const Params& params, cudaStream_t stream) {
  split::launch_merge<Sm90>(params.schedule, MergedOutput<Params>{params}, sm_count(), stream);
}

}  // namespace kvgate::kernels::hopper::mla
