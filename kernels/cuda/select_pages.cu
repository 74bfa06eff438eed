// select_pages: a warp scores a page of a list, and then a warp takes a list's best in turn.
#include "common/select_pages.hpp"
#include "cuda/kernel.cuh"

namespace kvgate::kernels::cuda {
namespace {

__global__ void __launch_bounds__(block_threads)
    score_pages(const __grid_constant__ SelectArgs args) {
  const int64_t index = int64_t{blockIdx.x} * block_warps + threadIdx.x / warp_lanes;
  const int64_t list = index / args.table.width;
  const int page = static_cast<int>(index % args.table.width);
  if (list >= args.lists() || page >= args.pages(list)) return;
  const int lane = threadIdx.x % warp_lanes;
  const float score = max_lanes(page_score(args, list, page, lane, warp_lanes));
  if (lane == 0) args.scores[index] = score;
}

__global__ void __launch_bounds__(block_threads)
    rank_pages(const __grid_constant__ SelectArgs args) {
  const int64_t list = int64_t{blockIdx.x} * block_warps + threadIdx.x / warp_lanes;
  if (list >= args.lists()) return;
  const int lane = threadIdx.x % warp_lanes;
  unsigned long long rank = UINT64_MAX;
  for (int entry = 0; entry < args.selected; ++entry) {
    rank = next_rank(args, list, rank, lane, warp_lanes);
    for (int step = warp_lanes / 2; step > 0; step /= 2)
      rank = max(rank, __shfl_xor_sync(whole_warp, rank, step));
    if (lane == 0) args.entries(list)[entry] = page_of_rank(rank);
  }
}

struct SelectPages : SelectsPages {
  void run(const Call& call) {
    const SelectArgs args = read_select(call);
    launch(score_pages, {divide_up(args.score_count(), block_warps), block_threads}, call, args);
    launch(rank_pages, {divide_up(args.lists(), block_warps), block_threads}, call, args);
  }
};

const bool select_pages_added =
    add<SelectPages>("select_pages", features::select_pages, "determinism=batch_invariant");

}  // namespace
}  // namespace kvgate::kernels::cuda
