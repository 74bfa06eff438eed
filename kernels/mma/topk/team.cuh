// The blocks that share a row, on a GPU with no clusters. They run at once, as a cooperative launch
// ensures, and exchange their histograms through L2.
#pragma once

#include "ptx/sm80/barrier.cuh"
#include "topk/kernel.cuh"

namespace kvgate::kernels::mma::top_k {

using namespace topk;

// A counter for each digit. It is zero between runs.
struct alignas(32) Arrivals {
  uint32_t by_digit[1 + kLaterDigits];
};

class GridTeam {
 public:
  static constexpr int kMostBlocks = 16;
  static constexpr int kLengthAlone = 32 * kRunLength;

  struct Meeting {
    int first_row;
    Arrivals* arrivals;      // For each row of the launch.
    Histograms* histograms;  // For each block of it.
  };

  __device__ GridTeam(const Meeting& meeting, int row, int blocks, int rank)
      : blocks(blocks),
        rank(rank),
        meeting_(meeting),
        counter_(blocks > 1 ? meeting.arrivals[row - meeting.first_row].by_digit : nullptr) {}

  template <int kBits>
  __device__ void share(const Histogram<kBits>& histogram) {
    __syncthreads();
    if (blocks == 1) return;
    const auto* from = reinterpret_cast<const int4*>(&histogram);
    auto* to = reinterpret_cast<int4*>(copy_of(histogram.bins, rank));
    for (unsigned i = threadIdx.x; i < sizeof histogram / sizeof(int4); i += blockDim.x)
      to[i] = from[i];
    __syncthreads();

    // The last to arrive takes the counter back to zero. Only the first warp goes on to load.
    if (threadIdx.x == 0 && count_arrival(counter_, blocks - 1) != blocks - 1U) {
      while (load_acquire(counter_) != 0) {
      }
    }
    __syncwarp();
    ++counter_;
  }

  __device__ int load(const int* count, int of_rank) const {
    return __ldcg(copy_of(count, of_rank));
  }

  // The copies outlast the blocks.
  __device__ void leave() const {}
  __device__ void await_leaving() const {}

  int blocks;
  int rank;

 private:
  __device__ int* copy_of(const int* count, int of_rank) const {
    const auto* own = reinterpret_cast<const int*>(&dynamic_shared<Shared>().histograms);
    return reinterpret_cast<int*>(meeting_.histograms + (blockIdx.x - rank + of_rank)) +
           (count - own);
  }

  const Meeting& meeting_;
  uint32_t* counter_;
};

}  // namespace kvgate::kernels::mma::top_k
