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
static_assert(shared_bytes(kMostSlice / kRunLength, 0, kMostK) <= kMaxSharedBytes);

// A row is spread over as many blocks as can run at once. Clusters cannot straddle the GPU's groups
// of multiprocessors, whose sizes vary, so those of over two blocks cannot count on all of them.
int blocks_per_row(const TopkArgs& args) {
  const auto fit = [&, sms = sm_count()](int64_t blocks) {
    return args.rows * blocks <= (blocks > 2 ? sms * 3 / 4 : sms);
  };
  int blocks = 1;
  while (args.max_len > blocks * kMostSlice ||
         (args.max_len > kLengthAlone && blocks < kMostBlocks && fit(2 * blocks)))
    blocks *= 2;
  return blocks;
}

Params make_params(const TopkArgs& args) {
  const int blocks = blocks_per_row(args);
  const int64_t slice =
      std::max<int64_t>(divide_up(args.max_len, blocks), std::min(args.max_len, kLengthAlone));
  const int runs = static_cast<int>(divide_up(slice, kRunLength));

  // Without a copy the second pass relies on L1, which a cluster's barriers empty.
  constexpr int kRunBytes = kRunLength * sizeof(float);
  const int room = (kMaxSharedBytes - shared_bytes(runs, 0, args.k)) / kRunBytes;
  return {.args = args,
          .blocks = blocks,
          .most_runs = runs,
          .copied_runs = runs <= room || blocks > 1 ? std::min(runs, room) : 0};
}

// A warp for each run, as far as they go, in a number that is a power of two.
int block_threads(const Params& params) {
  const int warps = static_cast<int>(std::bit_ceil(static_cast<unsigned>(params.most_runs)));
  return std::clamp(warps * kWarpSize, kScanThreads, kMostThreads);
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
  launch(topk_kernel,
         {.grid = dim3(args.rows * params.blocks),
          .threads = block_threads(params),
          .shared_bytes =
              static_cast<std::size_t>(shared_bytes(params.most_runs, params.copied_runs, args.k)),
          .stream = stream,
          .cluster = params.blocks},
         params);
}

}  // namespace kvgate::kernels::hopper
