// kv_append: a warp per piece of a token.
#include "common/read_append.hpp"
#include "cuda/kernel.cuh"

namespace kvgate::kernels::cuda {
namespace {

__global__ void __launch_bounds__(block_threads)
    append_pieces(const __grid_constant__ AppendArgs args) {
  const int64_t index = int64_t{blockIdx.x} * block_warps + threadIdx.x / warp_lanes;
  const int lane = threadIdx.x % warp_lanes;
  if (index >= args.pieces()) return;
  Piece piece = find_piece(args, index);
  if (piece.scale_slot != nullptr) {
    // Where the peak's sign matters, groups are short, and each lane looks at all of one.
    const float peak =
        args.rule.top < 0 ? peak_of(piece) : max_lanes(fabsf(peak_of(piece, lane, warp_lanes)));
    piece.scale = choose_scale(args, piece, peak, lane == 0);
  }
  for (int i = lane; i < piece.units(); i += warp_lanes) store_unit(args, piece, i);
}

struct Append {
  Needs query(const Call& call) {
    read_append(call);
    return {};
  }

  void plan(const Call& call) { check_tables(call, read_append(call)); }

  void run(const Call& call) {
    const AppendArgs args = read_append(call);
    launch(append_pieces, {divide_up(args.pieces(), block_warps), block_threads}, call, args);
  }
};

const bool append_added =
    add<Append>("kv_append", features::kv_append, "determinism=batch_invariant");

}  // namespace
}  // namespace kvgate::kernels::cuda
