#include "hopper/topk/topk.hpp"

#include <algorithm>
#include <string>

#include "hopper/common/device.hpp"
#include "hopper/common/launch.hpp"
#include "hopper/topk/kernel.cuh"

namespace kvgate::kernels::hopper {
namespace topk {
namespace {

// The marks and the positions of a block must fit in its shared memory.
constexpr int kMostRuns = 256;
constexpr int kMostK = 16384;
constexpr int kMostLength = kMostBlocks * kMostRuns * kRunLength;
static_assert(shared_bytes(kMostRuns, 0, kMostK) <= kMaxSharedBytes);

// Rows are spread over more blocks while there are idle multiprocessors to take them.
int blocks_per_row(const TopkArgs& args, int runs) {
  const int idle = sm_count() / args.rows;
  int blocks = 1;
  while (runs > blocks * kMostRuns ||
         (blocks < kMostBlocks && 2 * blocks <= idle && runs > blocks * kRunsAlone)) {
    blocks *= 2;
  }
  return topk_tuning.cluster ? topk_tuning.cluster : blocks;
}

Params make_params(const TopkArgs& args) {
  const int runs = static_cast<int>(divide_up(args.max_len, kRunLength));
  Params params{.args = args,
                .blocks = blocks_per_row(args, runs),
                .prefetch = topk_tuning.prefetch,
                .alone = topk_tuning.cluster ? 0 : kRunsAlone};
  params.most_runs = std::max(static_cast<int>(divide_up(runs, params.blocks)), params.alone);

  // Without a copy the second pass relies on L1, which a cluster's barriers empty.
  const int room = static_cast<int>((kMaxSharedBytes - shared_bytes(params.most_runs, 0, args.k)) /
                                    (kRunLength * sizeof(float)));
  if (params.most_runs <= room || params.blocks > 1)
    params.copied_runs = std::min(params.most_runs, room);
  if (!topk_tuning.cache) params.copied_runs = 0;
  return params;
}

}  // namespace
}  // namespace topk

void require_topk_support(const TopkArgs& args) {
  require_hopper();
  if (args.k > topk::kMostK) {
    throw Unsupported("needs k to be at most " + std::to_string(topk::kMostK) + ", not " +
                      std::to_string(args.k));
  }
  if (args.max_len > topk::kMostLength) {
    throw Unsupported("needs rows of at most " + std::to_string(topk::kMostLength) +
                      " scores, not " + std::to_string(args.max_len));
  }
}

void run_topk(const TopkArgs& args, cudaStream_t stream) {
  using namespace topk;
  require_topk_support(args);
  if (args.rows == 0 || args.k == 0) return;
  const Params params = make_params(args);
  launch(
      topk_kernel,
      {.grid = dim3(args.rows * params.blocks),
       .threads = topk_tuning.warps ? topk_tuning.warps * 32
                                    : std::clamp(params.most_runs * kWarpSize, 256, kMostThreads),
       .shared_bytes = shared_bytes(params.most_runs, params.copied_runs, args.k),
       .stream = stream,
       .cluster = params.blocks},
      params);
}

}  // namespace kvgate::kernels::hopper
