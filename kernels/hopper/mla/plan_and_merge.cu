// The kernels that run before and after the attention.
#include "hopper/common/convert.cuh"
#include "hopper/common/merge.cuh"
#include "hopper/common/planner.cuh"
#include "hopper/mla/params.hpp"
#include "hopper/mla/queries.cuh"

namespace kvgate::kernels::hopper::mla {
namespace {

struct Rows {
  __device__ RowExtent extent(int row) const {
    const int length = args.sparse ? args.slots.count : args.table.length(row);
    return {0, static_cast<int>(divide_up(length, kTileKeys)), length};
  }

  AttentionArgs args;
};

struct Output {
  __device__ void write(const Merged& merged) const {
    const Query query(args, merged.row * row_queries + merged.query);
    const float share = query.share_beside_sink(args, merged.lse);
    const auto pack = [&](float low, float high) {
      return args.out.dtype == KVGATE_F16 ? pack_pair<__half>(low * share, high * share)
                                          : pack_pair<__nv_bfloat16>(low * share, high * share);
    };
    const float4 values = merged.values;
    *reinterpret_cast<uint2*>(query.in<uint16_t>(args.out) + merged.column) = {
        pack(values.x, values.y), pack(values.z, values.w)};
    if (merged.column == 0) query.write_lse(args, merged.lse);
  }

  AttentionArgs args;
  int row_queries;
};

}  // namespace

void launch_plan(const AttentionArgs& args, const Schedule& schedule, cudaStream_t stream) {
  launch_planner(schedule, Rows{args}, stream);
}

void launch_merge(const AttentionArgs& args, const Schedule& schedule, cudaStream_t stream) {
  hopper::launch_merge(schedule, Output{args, schedule.shape.queries}, stream);
}

}  // namespace kvgate::kernels::hopper::mla
