// Dot products of a tile of query heads, held in shared memory, with keys read from the cache.
#pragma once

#include <string>

#include "common/runs.hpp"
#include "cuda/kernel.cuh"

namespace kvgate::kernels::cuda {

inline constexpr int quad = 4;       // Values in one load.
inline constexpr int key_lanes = 8;  // Lanes that share a key, and so read consecutive bytes.
inline constexpr int keys_per_pass = block_threads / key_lanes;
inline constexpr int largest_dim = 512;

inline void require_head_dim(int dim) {
  if (dim > 0 && dim <= largest_dim && dim % quad == 0) return;
  throw Unsupported("the head dim must be a multiple of 4 up to 512, not " + std::to_string(dim));
}

__device__ inline float4 load_quad(const Run& run) {
  if (run.coding != Coding::floats) {
    return make_float4(value_of(run, 0), value_of(run, 1), value_of(run, 2), value_of(run, 3));
  }
  return with_format(run.dtype, [&](auto format) {
    using Code = typename decltype(format)::Code;
    struct alignas(quad * sizeof(Code)) Codes {
      Code x, y, z, w;
    };
    const Codes codes = *reinterpret_cast<const Codes*>(run.data);
    return make_float4(format.decode(codes.x) * run.scale, format.decode(codes.y) * run.scale,
                       format.decode(codes.z) * run.scale, format.decode(codes.w) * run.scale);
  });
}

// Fills q, [tile_heads, dim], from run_of(h, d). Heads from `heads` on are zero.
template <int tile_heads, class RunOf>
__device__ void load_queries(float* q, int heads, int dim, const RunOf& run_of) {
  for (int i = threadIdx.x; i < tile_heads * dim; i += block_threads) {
    const int d = i % dim;
    q[i] = i / dim < heads ? value_of(run_of(i / dim, d - d % 2), d % 2) : 0.0f;
  }
}

// Every lane of a warp must call this, and those that share a key get its products. A key that is
// not `live` is not read.
template <int tile_heads, class RunAt>
__device__ void dot_key(const float* q, int dim, bool live, const RunAt& run_at,
                        float (&dots)[tile_heads]) {
  for (float& dot : dots) dot = 0.0f;
  for (int d = threadIdx.x % key_lanes * quad; live && d < dim; d += key_lanes * quad) {
    const float4 k = load_quad(run_at(d));
#pragma unroll
    for (int h = 0; h < tile_heads; ++h) {
      const float4 row = *reinterpret_cast<const float4*>(q + h * dim + d);
      dots[h] += row.x * k.x + row.y * k.y + row.z * k.z + row.w * k.w;
    }
  }
  for (float& dot : dots) dot = sum_lanes<key_lanes>(dot);
}

}  // namespace kvgate::kernels::cuda
