#include <string>

#include "gpu/launch.hpp"
#include "mma/kernels.hpp"
#include "mma/topk/team.cuh"

namespace kvgate::kernels::mma::top_k {
namespace {

constexpr int kMostK = 16384;
static_assert(shared_bytes(GridTeam::kLengthAlone / kRunScores + 1, 0, kMostK) <=
              kLeastSharedBytes);

// The marks and the positions of a block must fit in its shared memory.
int64_t longest_slice(const TopkArgs& args, const Gpu& gpu) {
  return int64_t{(gpu.shared_bytes - shared_bytes(1, 0, args.k)) / kRunMarksBytes} * kRunScores;
}

// A row is spread over as many blocks as can run at once, at one a multiprocessor. Two or three
// gain less than their exchanges cost, unless the row is very long.
int blocks_per_row(const TopkArgs& args, const Gpu& gpu) {
  if (args.k > kMostK) {
    throw Unsupported("needs k to be at most " + std::to_string(kMostK) + ", not " +
                      std::to_string(args.k));
  }
  const auto most = static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::min(gpu.multiprocessors, +GridTeam::kMostBlocks))));
  const int64_t slice = longest_slice(args, gpu);
  if (args.max_len > most * slice) {
    throw Unsupported("needs rows of at most " + std::to_string(most * slice) +
                      " scores with this k, not " + std::to_string(args.max_len));
  }
  int blocks = 1;
  while (blocks < most && int64_t{args.rows} * blocks * 2 <= gpu.multiprocessors) blocks *= 2;
  if (args.max_len - args.max_len / blocks < GridTeam::kLengthAlone) blocks = 1;
  while (args.max_len > blocks * slice) blocks *= 2;
  return blocks;
}

// Teams must run at once, so their rows may take several launches, which share the workspace.
struct Job {
  Job(const TopkArgs& args, const Gpu& gpu)
      : blocks(blocks_per_row(args, gpu)),
        launch_rows(blocks == 1 ? args.rows : std::min(args.rows, gpu.multiprocessors / blocks)),
        arrivals_bytes(blocks == 1 ? 0 : sizeof(Arrivals) * launch_rows),
        counts_bytes(blocks == 1 ? 0 : sizeof(Counts) * launch_rows * blocks) {}

  int blocks;
  int launch_rows;
  std::size_t arrivals_bytes;
  std::size_t counts_bytes;
};

}  // namespace

std::size_t workspace_bytes(const TopkArgs& args, const Context& context) {
  const Job job(args, context.gpu);
  return job.arrivals_bytes + job.counts_bytes;
}

void plan(const TopkArgs& args, const Context& context) {
  const Job job(args, context.gpu);
  if (job.arrivals_bytes == 0) return;
  check_cuda(cudaMemsetAsync(context.workspace, 0, job.arrivals_bytes, context.stream),
             "clearing the counters");
}

void run(const TopkArgs& args, const Context& context) {
  const Job job(args, context.gpu);
  if (args.k == 0) return;
  const auto [params, threads, bytes] =
      make_grid<GridTeam>(args, job.blocks, context.gpu.shared_bytes);
  auto* workspace = static_cast<char*>(context.workspace);
  for (int first = 0; first < args.rows; first += job.launch_rows) {
    launch(topk_kernel<GridTeam>,
           {.grid = dim3(std::min(job.launch_rows, args.rows - first) * job.blocks),
            .threads = threads,
            .shared_bytes = bytes,
            .stream = context.stream,
            .cooperative = job.blocks > 1},
           params,
           GridTeam::Meeting{first, reinterpret_cast<Arrivals*>(workspace),
                             reinterpret_cast<Counts*>(workspace + job.arrivals_bytes)});
  }
}

}  // namespace kvgate::kernels::mma::top_k
