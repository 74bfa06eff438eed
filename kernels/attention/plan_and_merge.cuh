// The kernels that run before and after the attention.
#pragma once

#include "attention/output.cuh"
#include "attention/params.hpp"
#include "gpu/runtime.hpp"
#include "split/merge.cuh"
#include "split/planner.cuh"

namespace kvgate::kernels::attention {

// The keys that a request's queries see, for the planner.
template <class Target>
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

// Target only gives each library a planner of its own, built for its own architectures.
template <class Target>
void plan(const Params& params, cudaStream_t stream) {
  if (params.arrivals != nullptr) {
    check_cuda(cudaMemsetAsync(params.arrivals, 0, arrivals_bytes(params.args), stream),
               "clearing the counters");
  }
  launch_planner(params.schedule, Requests<Target>{params.args, params.grain}, stream);
}

template <class Target>
void merge(const Params& params, int multiprocessors, cudaStream_t stream) {
  if (params.arrivals != nullptr) return;
  launch_merge<Target>(params.schedule, MergedOutput{params.args}, multiprocessors, stream);
}

}  // namespace kvgate::kernels::attention
