// norm_rope_append: a warp per head of a token.
#include "common/norm_rope.hpp"
#include "cuda/kernel.cuh"

namespace kvgate::kernels::cuda {
namespace {

__global__ void __launch_bounds__(block_threads)
    rotate_rows(const __grid_constant__ NormRopeArgs args) {
  const int64_t index = int64_t{blockIdx.x} * block_warps + threadIdx.x / warp_lanes;
  const int lane = threadIdx.x % warp_lanes;
  if (index >= args.rows()) return;
  const FusedRow row = find_row(args, index);
  const float squares = sum_lanes(sum_of_squares(row, lane, warp_lanes));
  for (int i = lane; i < row.piece.from.count; i += warp_lanes) store_fused(args, row, squares, i);
}

struct NormRope : AppendsWithRope {
  void run(const Call& call) {
    const NormRopeArgs args = read_norm_rope(call);
    launch(rotate_rows, {divide_up(args.rows(), block_warps), block_threads}, call, args);
  }
};

const bool norm_rope_added = add<NormRope>("norm_rope_append", features::norm_rope_append,
                                           "arithmetic=fp32,determinism=batch_invariant");

}  // namespace
}  // namespace kvgate::kernels::cuda
