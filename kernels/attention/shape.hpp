// The sizes that follow from a cache's element, the head dim and the queries of one warp.
#pragma once

#include <type_traits>

#include "kvgate/kernel.h"

namespace kvgate::kernels::attention {

inline constexpr int kStages = 3;
inline constexpr int kMostWarps = 8;

// A thread loads this many partial results at once.
inline constexpr int kMergeBatch = 16;

// Both kernels have these head dims. The narrow one also has twice the last.
constexpr bool has_wide_kernel(int dim) {
  return dim == 64 || dim == 128 || dim == 192 || dim == 256;
}
constexpr bool has_kernel(int dim) { return has_wide_kernel(dim) || dim == 512; }

// The V that goes with a head dim.
constexpr int values_of(int dim) { return dim == 192 ? 128 : dim; }

// These call `body` with the value as an integral constant.
template <class Body>
void with_head_dim(int dim, Body body) {
  if (dim == 64) return body(std::integral_constant<int, 64>());
  if (dim == 128) return body(std::integral_constant<int, 128>());
  if (dim == 192) return body(std::integral_constant<int, 192>());
  if (dim == 256) return body(std::integral_constant<int, 256>());
  body(std::integral_constant<int, 512>());
}
template <class Body>
void with_cache_type(kvgate_dtype type, Body body) {
  if (type == KVGATE_BF16) return body(std::integral_constant<kvgate_dtype, KVGATE_BF16>());
  if (type == KVGATE_F16) return body(std::integral_constant<kvgate_dtype, KVGATE_F16>());
  if (type == KVGATE_E5M2) return body(std::integral_constant<kvgate_dtype, KVGATE_E5M2>());
  body(std::integral_constant<kvgate_dtype, KVGATE_E4M3>());
}

// FP16 weights are multiplied by this before they are rounded, so that small ones keep their bits.
inline constexpr int kHalfPrescale = 1 << 14;

constexpr int element_bytes(kvgate_dtype type) {
  return type == KVGATE_BF16 || type == KVGATE_F16 ? 2 : 1;
}

// The mean of a row of K and one of V.
constexpr int row_bytes(kvgate_dtype type, int dim) {
  return (dim + values_of(dim)) / 2 * element_bytes(type);
}

// Keys in a tile. K and V together come to 8 KiB, unless 16 or 32 keys make that impossible.
constexpr int tile_keys(int row_bytes) { return row_bytes <= 128 ? 32 : 16; }

// Four warps of the wide kernel take this many queries.
inline constexpr int kWideQueries = 64;

// Shared memory for one warp's ring of K and V tiles.
constexpr int ring_bytes(int row_bytes) { return kStages * 2 * tile_keys(row_bytes) * row_bytes; }

}  // namespace kvgate::kernels::attention
