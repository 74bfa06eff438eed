// What code that is shared between architectures may use on sm_80 and later. See sm90.cuh.
#pragma once

#include "gpu/widening.hpp"
#include "ptx/sm80/convert.cuh"

namespace kvgate::kernels {

struct Sm80 {
  static constexpr bool kDependentLaunch = false;
  static __device__ void allow_next_kernel() {}
  static __device__ void await_prior_kernel() {}
  static __device__ void read_early(const auto& /*opening*/, auto... /*fields*/) {}

  static constexpr float kE4m3Shortfall = Widening(KVGATE_E4M3, KVGATE_F16).shortfall;
  static __device__ uint2 widen_neighbours(uint32_t codes) {
    return {pair<0, 1>(codes), pair<2, 3>(codes)};
  }
  static __device__ uint2 widen_alternate(uint32_t codes) {
    return {pair<0, 2>(codes), pair<1, 3>(codes)};
  }

 private:
  template <int kLow, int kHigh>
  static __device__ uint32_t pair(uint32_t codes) {
    constexpr Widening kWiden(KVGATE_E4M3, KVGATE_F16);
    return kWiden(extend_bytes<kLow, kHigh>(codes));
  }
};

}  // namespace kvgate::kernels
