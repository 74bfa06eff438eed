// merge_states: a block per request and head, and a thread per value.
#include "common/merge_states.hpp"
#include "cuda/kernel.cuh"

namespace kvgate::kernels::cuda {
namespace {

__global__ void __launch_bounds__(block_threads) merge_row(const __grid_constant__ MergeArgs args) {
  const int64_t row = blockIdx.x;
  const Mass total = args.total_mass(row);
  for (int d = threadIdx.x; d < args.dim; d += block_threads) {
    float sum = 0.0f;
    for (int part = 0; part < args.parts; ++part) {
      const float weight = args.weight(part, row, total);
      if (weight != 0) sum += weight * args.partial(part, row, d);
    }
    args.store_out(row, d, sum);
  }
  if (threadIdx.x == 0) args.store_lse(row, total);
}

struct MergeStates {
  Needs query(const Call& call) {
    read_merge(call);
    return {};
  }

  void run(const Call& call) {
    const MergeArgs args = read_merge(call);
    launch(merge_row, {args.rows(), block_threads}, call, args);
  }
};

const bool merge_states_added = add<MergeStates>("merge_states", features::merge_states,
                                                 "arithmetic=fp32,determinism=batch_invariant");

}  // namespace
}  // namespace kvgate::kernels::cuda
