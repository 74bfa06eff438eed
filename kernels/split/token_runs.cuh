// Lists the runs of tokens on the device, where a ragged batch's bounds are.
#pragma once

#include "gpu/launch.hpp"
#include "gpu/warp.cuh"
#include "split/token_runs.hpp"

namespace kvgate::kernels::inline split {

// A warp for each request. One more empties the runs that are left: among the others, they
// would unbalance the schedule. Target gives each library a kernel of its own.
template <class Target>
__global__ void list_runs(const AttentionArgs args, TokenRun* runs, int count, int most) {
  const int request = static_cast<int>(blockIdx.x);
  const auto runs_of = [&](int of) { return (args.queries(of).count + most - 1) / most; };
  int first = 0;
  if (args.q_indptr == nullptr) {
    first = request * runs_of(0);
  } else {
    for (int earlier = lane_index(); earlier < request; earlier += kWarpSize)
      first += runs_of(earlier);
    first = __reduce_add_sync(kAllLanes, first);
  }
  if (request == args.batch) {
    for (int run = first + lane_index(); run < count; run += kWarpSize) runs[run] = {};
    return;
  }
  const TokenRange all = args.queries(request);
  for (int run = lane_index(); run < runs_of(request); run += kWarpSize) {
    const int before = run * most, tokens = min(most, all.count - before);
    runs[first + run] = {request, {all.first + before, tokens}, all.count - before - tokens};
  }
}

// Fills all count_runs(args, most) of `runs`.
template <class Target>
void launch_list_runs(const AttentionArgs& args, int most, TokenRun* runs, cudaStream_t stream) {
  launch(list_runs<Target>, {.grid = dim3(args.batch + 1), .threads = kWarpSize, .stream = stream},
         args, runs, count_runs(args, most), most);
}

}  // namespace kvgate::kernels::inline split
