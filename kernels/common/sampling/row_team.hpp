// The threads that share one row of a vocabulary: a block on the GPU, and one thread on the host.
#pragma once

#include <cmath>

#include "common/portable.hpp"

#ifdef __CUDACC__
#define KVGATE_ROW __device__ __forceinline__
#else
#define KVGATE_ROW KVGATE_PORTABLE
#endif

namespace kvgate::kernels::sampling {

// Calls take(thread, value) with the value of each thread in turn, in every thread.
#ifdef __CUDACC__
struct BlockOfThreads {
  static constexpr int threads = 128;
  static KVGATE_ROW int thread() { return threadIdx.x; }

  template <class Take>
  static KVGATE_ROW void share(double value, const Take& take) {
    __shared__ double values[threads];
    values[thread()] = value;
    __syncthreads();
    for (int other = 0; other < threads; ++other) take(other, values[other]);
    __syncthreads();
  }
};
using RowTeam = BlockOfThreads;
#else
struct OneThread {
  static constexpr int threads = 1;
  static KVGATE_ROW int thread() { return 0; }

  template <class Take>
  static KVGATE_ROW void share(double value, const Take& take) {
    take(0, value);
  }
};
using RowTeam = OneThread;
#endif

template <class Team>
KVGATE_ROW double sum_of(double value) {
  double sum = 0;
  Team::share(value, [&](int, double other) { sum += other; });
  return sum;
}

template <class Team>
KVGATE_ROW double largest_of(double value) {
  Team::share(value, [&](int, double other) { value = larger(value, other); });
  return value;
}

}  // namespace kvgate::kernels::sampling
