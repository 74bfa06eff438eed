// topk by radix selection, a block per row. Of equal scores, the earliest are chosen.
#include "common/check_tables.hpp"
#include "common/topk.hpp"
#include "cuda/kernel.cuh"

namespace kvgate::kernels::cuda {
namespace {

constexpr int row_threads = 512;
constexpr int digit_bits = 8;
constexpr int digits = 1 << digit_bits;

// The rank of the last score to be chosen, and how many scores of that rank are.
struct Threshold {
  uint32_t rank;
  int ties;
};

// Fixes the threshold one digit at a time, from the top. `count` is 1 to `length`.
__device__ Threshold find_threshold(const float* scores, int length, int count) {
  __shared__ int histogram[digits];
  Threshold threshold{0, count};
  uint32_t fixed = 0;
  for (int shift = 32 - digit_bits; shift >= 0; shift -= digit_bits) {
    if (threadIdx.x < digits) histogram[threadIdx.x] = 0;
    __syncthreads();
    for (int j = threadIdx.x; j < length; j += row_threads) {
      const uint32_t rank = rank_of(scores[j]);
      if ((rank & fixed) == threshold.rank) atomicAdd(&histogram[(rank >> shift) % digits], 1);
    }
    __syncthreads();
    uint32_t digit = digits - 1;
    for (; histogram[digit] < threshold.ties; --digit) threshold.ties -= histogram[digit];
    threshold.rank |= digit << shift;
    fixed |= (digits - 1u) << shift;
    __syncthreads();
  }
  return threshold;
}

// `total` plus the number of earlier threads with the flag; then adds the block's to `total`.
// Unlike an atomic counter, it gives the same order every time.
__device__ int take_place(bool flag, int& total) {
  __shared__ int per_warp[row_threads / warp_lanes];
  const int warp = threadIdx.x / warp_lanes;
  const int lane = threadIdx.x % warp_lanes;
  const unsigned flags = __ballot_sync(whole_warp, flag);
  if (lane == 0) per_warp[warp] = __popc(flags);
  __syncthreads();
  int place = total + __popc(flags & ((1u << lane) - 1));
  for (int other = 0; other < row_threads / warp_lanes; ++other) {
    if (other < warp) place += per_warp[other];
    total += per_warp[other];
  }
  __syncthreads();
  return place;
}

__global__ void __launch_bounds__(row_threads) select_row(const __grid_constant__ TopkArgs args) {
  const int row = blockIdx.x;
  const int length = args.length(row);
  int32_t* chosen = args.chosen(row);
  if (length <= args.k) {
    for (int j = threadIdx.x; j < args.k; j += row_threads) {
      chosen[j] = j < length ? args.index_of(row, j) : -1;
    }
    return;
  }
  const Threshold threshold = find_threshold(args.scores(row), length, args.k);
  int ties = 0;
  int written = 0;
  for (int first = 0; first < length; first += row_threads) {
    const int j = first + threadIdx.x;
    const uint32_t rank = j < length ? rank_of(args.scores(row)[j]) : 0;
    const bool tied = j < length && rank == threshold.rank;
    const bool early = take_place(tied, ties) < threshold.ties;
    const bool taken = rank > threshold.rank || (tied && early);
    const int place = take_place(taken, written);
    if (taken) chosen[place] = args.index_of(row, j);
  }
}

struct Topk {
  Needs query(const Call& call) {
    read_topk(call);
    return {};
  }

  void plan(const Call& call) { check_tables(call, read_topk(call)); }

  void run(const Call& call) {
    const TopkArgs args = read_topk(call);
    launch(select_row, {args.rows, row_threads}, call, args);
  }
};

const bool topk_added = add<Topk>("topk", features::topk, "determinism=batch_invariant");

}  // namespace
}  // namespace kvgate::kernels::cuda
