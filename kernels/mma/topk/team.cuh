// The blocks that share a row, on a GPU with no clusters. They run at once, as a cooperative launch
// ensures, and exchange their counts through L2.
#pragma once

#include "ptx/sm80/barrier.cuh"
#include "topk/kernel.cuh"

namespace kvgate::kernels::mma::top_k {

using namespace topk;

// A counter for each exchange. It is zero between runs.
struct alignas(32) Arrivals {
  uint32_t by_exchange[1 + kDigits];
};

class GridTeam : public Members {
 public:
  static constexpr int kMostBlocks = 16;
  static constexpr int kLengthAlone = 32 << 10;

  struct Meeting {
    int first_row;
    Arrivals* arrivals;  // For each row of the launch.
    Counts* counts;      // For each block of it.
  };

  __device__ GridTeam(Members members, const Meeting& meeting, int row)
      : Members(members),
        meeting_(meeting),
        counter_(meeting.arrivals[row - meeting.first_row].by_exchange) {}

  __device__ void share(const auto& counts) {
    __syncthreads();
    const auto* from = reinterpret_cast<const int4*>(&counts);
    int4* to = copy_of(from, rank);
    for (unsigned i = threadIdx.x; i < sizeof counts / sizeof(int4); i += blockDim.x)
      to[i] = from[i];
    __syncthreads();

    // The last to arrive takes the counter back to zero.
    if (threadIdx.x == 0 && count_arrival(counter_, blocks - 1) != blocks - 1U) {
      while (load_acquire(counter_) != 0) {
      }
    }
    __syncthreads();
    ++counter_;
  }

  template <class Count>
  __device__ Count load(const Count* count, int of_rank) const {
    return __ldcg(copy_of(count, of_rank));
  }

  // The copies outlast the blocks.
  __device__ void leave() const {}
  __device__ void await_leaving() const {}

 private:
  template <class Count>
  __device__ Count* copy_of(const Count* count, int of_rank) const {
    const auto* own = reinterpret_cast<const Count*>(&dynamic_shared<Shared>().counts);
    return reinterpret_cast<Count*>(meeting_.counts + (blockIdx.x - rank + of_rank)) +
           (count - own);
  }

  const Meeting& meeting_;
  uint32_t* counter_;
};

}  // namespace kvgate::kernels::mma::top_k
