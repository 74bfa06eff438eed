// kv_append: a warp per piece of a token.
#include "common/read_append.hpp"
#include "cuda/kernel.cuh"

namespace kvgate::kernels::cuda {
namespace {

constexpr int block_warps = 4;
constexpr int block_threads = block_warps * warp_lanes;

__global__ void __launch_bounds__(block_threads)
    append_pieces(const __grid_constant__ AppendArgs args) {
  const int64_t index = int64_t{blockIdx.x} * block_warps + threadIdx.x / warp_lanes;
  const int lane = threadIdx.x % warp_lanes;
  if (index >= args.pieces()) return;
  Piece piece = find_piece(args, index);
  if (piece.scale_slot != nullptr) {
    float amax = 0.0f;
    for (int i = lane; i < piece.from.count; i += warp_lanes) {
      amax = fmaxf(amax, fabsf(new_value(piece, i)));
    }
    piece.scale = computed_scale(args, piece, max_lanes(amax));
    if (lane == 0) store_scale(args, piece);
  }
  for (int i = lane; i < piece.from.count; i += warp_lanes) store_value(args, piece, i);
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

const bool added = add<Append>("kv_append", features::kv_append, "determinism=batch_invariant");

}  // namespace
}  // namespace kvgate::kernels::cuda
