// What code that is shared between architectures may use on sm_90 and later.
#pragma once

#include "ptx/sm90/barrier.cuh"
#include "ptx/sm90/convert.cuh"
#include "ptx/sm90/parameters.cuh"

namespace kvgate::kernels {

struct Sm90 {
  static constexpr bool kDependentLaunch = true;
  static __device__ void allow_next_kernel() { allow_dependent_launch(); }
  static __device__ void await_prior_kernel() { wait_for_prior_kernel(); }
  static __device__ void read_early(const Opening& opening, auto... fields) {
    kernels::read_early(opening, fields...);
  }

  // Four E4M3 values as FP16, too small by kE4m3Shortfall: bytes 0 and 1, then 2 and 3.
  static constexpr float kE4m3Shortfall = 1;
  static __device__ uint2 widen_neighbours(uint32_t codes) { return widen_e4m3<__half>(codes); }
  // Bytes 0 and 2, then 1 and 3.
  static __device__ uint2 widen_alternate(uint32_t codes) {
    return widen_e4m3<__half>(__byte_perm(codes, 0, 0x3120));
  }
};

}  // namespace kvgate::kernels
