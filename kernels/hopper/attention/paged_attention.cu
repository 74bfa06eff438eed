#include "hopper/attention/paged_attention.hpp"

#include "hopper/attention/output.cuh"
#include "hopper/attention/params.hpp"
#include "hopper/common/device.hpp"
#include "hopper/common/merge.cuh"
#include "hopper/common/planner.cuh"

namespace kvgate::kernels::hopper {
namespace attention {
namespace {

// The keys that a request's queries see, for the planner.
struct Requests {
  __device__ RowExtent extent(int request) const {
    const int tokens = args.queries(request).count;
    const int length = tokens > 0 ? args.table.length(request) : 0;
    const int keys = length - first_visible_key(args, length, tokens);
    return {0, static_cast<int>(divide_up(keys, grain)), length};
  }

  AttentionArgs args;
  int grain;
};

// Where the merge kernel sends its results.
struct MergedOutput {
  template <int kQuads>
  __device__ void write(const Merged<kQuads>& merged) const {
    const MergePlace& at = merged.at;
    const TokenRange tokens = args.queries(at.row);
    const int token = at.query / args.heads;
    if (token >= tokens.count) return;
    Partial<kQuads> result{.lse = merged.lse};
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) result.quads[quad] = merged.values[quad];
    write_output(args, {at.row, tokens.first + token, at.query % args.heads, at.column, at.spacing},
                 result);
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
  launch_planner(params.schedule, Requests{args, params.grain}, stream);
}

void run_paged_attention(const AttentionArgs& args, void* workspace, cudaStream_t stream) {
  using namespace attention;
  const Params params = make_params(args, workspace);
  if (args.tokens == 0) return;
  launcher_for(args.k.dtype)(params, stream);
  if (params.arrivals == nullptr) launch_merge(params.schedule, MergedOutput{args}, stream);
}

}  // namespace kvgate::kernels::hopper
