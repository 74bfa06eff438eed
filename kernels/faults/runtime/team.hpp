// The threads of one block. Every source of this library is compiled for both devices: on cuda a
// team is 128 threads that meet at barriers, and on cpu it is one thread with vector registers.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "common/portable.hpp"

// Each compilation has a namespace of its own, since one library holds both.
#ifdef __CUDACC__
#define KVGATE_FAULTS kvgate::kernels::faults_on_cuda
#define KVGATE_TEAM __device__ inline
#else
#define KVGATE_FAULTS kvgate::kernels::faults_on_cpu
#define KVGATE_TEAM inline
#endif

namespace KVGATE_FAULTS::team {

#ifdef __CUDACC__

inline constexpr bool on_cuda = true;
inline constexpr int threads = 128;

KVGATE_TEAM int thread() { return threadIdx.x; }
KVGATE_TEAM void sync() { __syncthreads(); }
KVGATE_TEAM int32_t fetch_add(int32_t& counter, int32_t step) { return atomicAdd(&counter, step); }
// The same, for a counter in the team's own memory.
KVGATE_TEAM int32_t count(int32_t& counter, int32_t step) { return atomicAdd(&counter, step); }
KVGATE_TEAM void pause() { __nanosleep(1000000); }
KVGATE_TEAM int64_t nanoseconds() {
  int64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// A load that happens although nothing uses its value.
KVGATE_TEAM void touch(const int32_t* address) {
  asm volatile("{ .reg .b32 unused; ld.volatile.b32 unused, [%0]; }" ::"l"(address) : "memory");
}

#else

inline constexpr bool on_cuda = false;
inline constexpr int threads = 1;

inline int thread() { return 0; }
inline void sync() {}
inline int32_t fetch_add(int32_t& counter, int32_t step) {
  return std::atomic_ref(counter).fetch_add(step);
}
inline int32_t count(int32_t& counter, int32_t step) { return (counter += step) - step; }
inline void pause() { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }
inline int64_t nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}
inline void touch(const int32_t* address) {
  [[maybe_unused]] const int32_t unused = *static_cast<const volatile int32_t*>(address);
}

#endif

// Shares out the indices below count. One index always goes to the same thread.
template <class Body>
KVGATE_TEAM void each(int count, const Body& body) {
  for (int i = thread(); i < count; i += threads) body(i);
}

// The same, for a body that may be vectorised.
template <class Body>
KVGATE_TEAM void lanes(int count, const Body& body) {
#ifndef __CUDACC__
#pragma omp simd
#endif
  for (int i = thread(); i < count; i += threads) body(i);
}

template <class Body>
KVGATE_TEAM void once(const Body& body) {
  if (thread() == 0) body();
}

// Calls take(row, key, dot product) for each of `rows` rows, `stride` apart, with each key.
template <int count, int width, class Take>
KVGATE_TEAM void dots(const float* q, int stride, int rows, const float (&keys)[count][width],
                      int dim, const Take& take) {
#ifdef __CUDACC__
  each(rows * count, [&](int pair) {
    float sum = 0.0f;
    for (int d = 0; d < dim; ++d) sum += q[pair / count * stride + d] * keys[pair % count][d];
    take(pair / count, pair % count, sum);
  });
#else
  // All the keys at once, so that no addition waits for the one before it.
  using Vector = float __attribute__((vector_size(32), aligned(4), may_alias));
  constexpr int lanes = sizeof(Vector) / sizeof(float);
  for (int row = 0; row < rows; ++row, q += stride) {
    Vector sums[count] = {};
    int d = 0;
    for (; d + lanes <= dim; d += lanes) {
      const Vector part = *reinterpret_cast<const Vector*>(q + d);
#pragma GCC unroll 8
      for (int i = 0; i < count; ++i)
        sums[i] += part * *reinterpret_cast<const Vector*>(keys[i] + d);
    }
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) {
      const Vector halves = sums[i] + Vector{sums[i][4], sums[i][5], sums[i][6], sums[i][7]};
      float sum = (halves[0] + halves[2]) + (halves[1] + halves[3]);
      for (int rest = d; rest < dim; ++rest) sum += q[rest] * keys[i][rest];
      take(row, i, sum);
    }
  }
#endif
}

// Spins until `ready`; false if the seconds ran out first.
template <class Ready>
KVGATE_TEAM bool await(float seconds, const Ready& ready) {
  const int64_t deadline = nanoseconds() + static_cast<int64_t>(seconds * 1e9f);
  while (!ready()) {
    if (nanoseconds() > deadline) return false;
    pause();
  }
  return true;
}

}  // namespace KVGATE_FAULTS::team
