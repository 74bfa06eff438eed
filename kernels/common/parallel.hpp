// Threads and vectors on the host, without tying the build to the machine that made it.
#pragma once

#include "common/portable.hpp"

// Compiles a function and all that it calls twice; the loader picks what the processor can run.
#if defined(__x86_64__) && !defined(__clang__)
#define KVGATE_VECTORISED __attribute__((flatten, target_clones("arch=x86-64-v3", "default")))
#else
#define KVGATE_VECTORISED __attribute__((flatten))
#endif

namespace kvgate::kernels {

// Calls body(index) for each index below count. `work` estimates the multiplications of them all:
// a small job ends sooner than a thread wakes.
template <class Body>
void parallel_for(int64_t count, int64_t work, const Body& body) {
  constexpr int64_t worth_threads = 1 << 21;
  const int64_t chunk = count / 1024 + 1;
#pragma omp parallel for schedule(dynamic, chunk) if (work >= worth_threads)
  for (int64_t index = 0; index < count; ++index) body(index);
}

}  // namespace kvgate::kernels
