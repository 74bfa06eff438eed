#include "hopper/topk/topk.hpp"

#include <string>
#include <utility>

#include "gpu/launch.hpp"
#include "hopper/common/device.hpp"
#include "ptx/sm90/cluster.cuh"
#include "topk/kernel.cuh"

namespace kvgate::kernels::hopper {
namespace {

using namespace topk;

constexpr int kMostBlocks = 16;

// A cluster, whose blocks read each other's shared memory.
struct Cluster : Members {
  struct Meeting {
    static constexpr int first_row = 0;
  };
  static constexpr int kLengthAlone = 8 << 10;

  __device__ Cluster(Members members, Meeting /*meeting*/, int /*row*/) : Members(members) {}

  __device__ void share(const auto& /*counts*/) const { sync_cluster_shared(); }
  template <class Count>
  __device__ Count load(const Count* count, int of_rank) const {
    return *static_cast<const Count*>(__cluster_map_shared_rank(count, of_rank));
  }
  __device__ void leave() const { cluster_arrive(); }
  __device__ void await_leaving() const { cluster_wait(); }
};

// The marks and the positions of a block must fit in its shared memory.
constexpr int kMostSlice = 256 << 10;
constexpr int kMostK = 16384;
constexpr int kMostLength = kPortableCluster * kMostSlice;
static_assert(shared_bytes(kMostSlice / kRunScores + 1, 0, kMostK) <= kMaxSharedBytes);

// A row is spread over as many blocks as can run at once. Clusters cannot straddle the GPU's groups
// of multiprocessors, whose sizes vary, so those of over two blocks cannot count on all of them.
int blocks_per_row(const TopkArgs& args) {
  const auto fit = [&, sms = sm_count()](int64_t blocks) {
    return args.rows * blocks <= (blocks > 2 ? sms * 3 / 4 : sms);
  };
  int blocks = 1;
  while (args.max_len > blocks * kMostSlice ||
         (args.max_len > Cluster::kLengthAlone && blocks < kMostBlocks && fit(2 * blocks)))
    blocks *= 2;
  return blocks;
}

int resident_clusters(const Launch& how) {
  const auto* kernel = reinterpret_cast<const void*>(topk_kernel<Cluster>);
  LaunchAttributes attributes{};
  const cudaLaunchConfig_t config = configure(kernel, how, attributes);
  int clusters = 0;
  check_cuda(cudaOccupancyMaxActiveClusters(&clusters, kernel, &config), "counting clusters");
  return clusters;
}

}  // namespace

void require_topk_support(const TopkArgs& args) {
  require_hopper();
  if (args.k > kMostK) {
    throw Unsupported("needs k to be at most " + std::to_string(kMostK) + ", not " +
                      std::to_string(args.k));
  }
  if (args.max_len > kMostLength) {
    throw Unsupported("needs rows of at most " + std::to_string(kMostLength) + " scores, not " +
                      std::to_string(args.max_len));
  }
}

void run_topk(const TopkArgs& args, cudaStream_t stream) {
  require_topk_support(args);
  if (args.rows == 0 || args.k == 0) return;
  const auto lay_out = [&](int blocks) {
    const auto [params, threads, bytes] = make_grid<Cluster>(args, blocks, kMaxSharedBytes);
    return std::pair(params, Launch{.grid = dim3(args.rows * blocks),
                                    .threads = threads,
                                    .shared_bytes = bytes,
                                    .stream = stream,
                                    .cluster = blocks});
  };
  auto job = lay_out(blocks_per_row(args));

  // A part of a GPU may have no room for the largest clusters.
  if (job.second.cluster > kPortableCluster && resident_clusters(job.second) < args.rows)
    job = lay_out(kPortableCluster);
  launch(topk_kernel<Cluster>, job.second, job.first, Cluster::Meeting{});
}

}  // namespace kvgate::kernels::hopper
