// The kernels that run before and after the attention.
#pragma once

#include "attention/output.cuh"
#include "attention/params.hpp"
#include "gpu/runtime.hpp"
#include "split/merge.cuh"
#include "split/planner.cuh"
#include "split/token_runs.cuh"

namespace kvgate::kernels::attention {

// Which of two passes has the keys that all requests share. Whole `unit`s of those count.
struct PrefixCut {
  __device__ int keys() const { return shared_keys == nullptr ? 0 : *shared_keys / unit * unit; }

  const int* shared_keys = nullptr;  // Null if there is one pass.
  int unit = 1;
  bool has_prefix = false;
};

// The keys that a row's queries see, for the planner. Target, here and below, gives each library
// kernels of its own, which are built for its own architectures.
template <class Target>
struct VisibleKeys {
  __device__ RowExtent extent(int index) const {
    const TokenRun row = rows.at(args, index);
    if (row.tokens.count == 0) return {};
    // The prefix's queries stand right after it, so that each sees all of it.
    if (cut.has_prefix) return {0, cut.keys() / grain, cut.keys() + row.tokens.count};
    const int length = max(args.table.length(row.request) - (args.has_tree() ? 0 : row.later), 0);
    const int keys = listed_keys(args.selected, page_size, length) -
                     args.first_key(first_position(args, row, length));
    return {min(cut.keys(), keys) / grain, static_cast<int>(divide_up(keys, grain)), length};
  }

  AttentionArgs args;
  Rows rows;
  int grain;
  Divisor page_size;
  PrefixCut cut;
};

// Where the merge kernel sends its results.
struct MergedOutput {
  __device__ bool has(int row, int query) const {
    return query < rows.at(args, row).tokens.count * args.heads;
  }

  template <int kQuads>
  __device__ void write(const Merged<kQuads>& merged) const {
    const MergePlace& at = merged.at;
    const TokenRun row = rows.at(args, at.row);
    write_output(args,
                 {row.request, row.tokens.first + at.query / args.heads, at.query % args.heads,
                  at.column, at.spacing},
                 as_partial(merged));
  }

  AttentionArgs args;
  Rows rows;
};

template <class Target>
void plan(const Params& params, cudaStream_t stream, const PrefixCut& cut = {}) {
  const AttentionArgs& args = params.args;
  if (params.arrivals != nullptr) {
    check_cuda(cudaMemsetAsync(params.arrivals, 0, arrivals_bytes(args, params.rows), stream),
               "clearing the counters");
  }
  if (params.rows.runs != nullptr)
    launch_list_runs<Target>(args, params.rows.tokens, params.rows.runs, stream);
  launch_planner(params.schedule,
                 VisibleKeys<Target>{args, params.rows, params.grain, params.page_size, cut},
                 stream);
}

template <class Target>
void merge(const Params& params, int multiprocessors, cudaStream_t stream) {
  if (params.arrivals != nullptr) return;
  launch_merge<Target>(params.schedule, MergedOutput{params.args, params.rows}, multiprocessors,
                       stream);
}

}  // namespace kvgate::kernels::attention
