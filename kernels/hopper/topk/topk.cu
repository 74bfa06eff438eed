#include "hopper/topk/topk.hpp"

#include <algorithm>
#include <bit>
#include <string>

#include "hopper/common/device.hpp"
#include "hopper/common/launch.hpp"
#include "hopper/topk/kernel.cuh"

namespace kvgate::kernels::hopper {
namespace topk {
namespace {

// The marks and the positions of a block must fit in its shared memory.
constexpr int kMostSlice = 256 << 10;
constexpr int kMostK = 16384;
constexpr int kMostLength = kMostBlocks * kMostSlice;

// A row is spread over as many blocks as can run at once. Clusters cannot straddle the GPU's groups
// of multiprocessors, whose sizes vary, so those of over two blocks cannot count on all of them.
int blocks_per_row(const TopkArgs& args) {
  const auto fit = [&, sms = sm_count()](int64_t blocks) {
    return args.rows * blocks <= (blocks > 2 ? sms * 3 / 4 : sms);
  };
  int blocks = 1;
  while (args.max_len > blocks * kMostSlice ||
         (args.max_len > topk_tuning.alone && blocks < kMostBlocks && fit(2 * blocks)))
    blocks *= 2;
  return topk_tuning.cluster ? topk_tuning.cluster : blocks;
}

Params make_params(const TopkArgs& args) {
  Params params{.args = args,
                .blocks = blocks_per_row(args),
                .prefetch = topk_tuning.prefetch,
                .alone = topk_tuning.alone};
  const int64_t slice = std::max<int64_t>(divide_up(args.max_len, params.blocks),
                                          std::min(args.max_len, params.alone));

  // Shallow runs give a short slice to more warps.
  params.run_length = kWarpSize * (topk_tuning.depth ? topk_tuning.depth
                                   : slice <= 16384  ? 16
                                                     : 32);
  params.most_runs = static_cast<int>(divide_up(slice, params.run_length));

  // Without a copy the second pass relies on L1, which a cluster's barriers empty.
  const int room = (kMaxSharedBytes - shared_bytes(params)) /
                   (params.run_length * static_cast<int>(sizeof(float)));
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
  launch(params.run_length == 256   ? topk_kernel<8>
         : params.run_length == 512 ? topk_kernel<16>
                                    : topk_kernel<32>,
         {.grid = dim3(args.rows * params.blocks),
          .threads = topk_tuning.warps
                         ? topk_tuning.warps * 32
                         : std::clamp<int>(std::bit_ceil<unsigned>(params.most_runs) * kWarpSize,
                                           kScanThreads, kMostThreads),
          .shared_bytes = static_cast<std::size_t>(shared_bytes(params)),
          .stream = stream,
          .cluster = params.blocks},
         params);
}

}  // namespace kvgate::kernels::hopper
