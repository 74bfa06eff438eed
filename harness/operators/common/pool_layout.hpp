// Lays out the caches of a case as pools of pages.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/axis.hpp"
#include "harness/operators/common/paging.hpp"
#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

// The `kv` axis. The first choice is the default.
Axis kv_axis(std::vector<std::string> choices);
Axis kv_heads_axis();
Axis dim_axis(Index multiple);
Axis scales_axis();

struct PoolShape {
  std::vector<std::string> names;  // One cache, or K and V.
  kvgate_dtype dtype;
  Shape page;                 // The shape after the axis of pages.
  Shape strides = {};         // Within a page; none means contiguous.
  Index stride_multiple = 1;  // Of the page stride, in bytes.
  std::vector<std::string> features = {};

  Index page_bytes() const;
};

// The type of a cache's values, from the `kv` axis; of its FP8 part, if it is packed.
kvgate_dtype kv_dtype(const std::string& kv);

PoolShape head_pools(const std::string& kv, const Paging& paging, Index heads, Index dim);
PoolShape latent_pool(const std::string& kv, const Paging& paging);
PoolShape indexer_pool(const std::string& kv, const Paging& paging, Index dim);

// `scales` is the length of each scale tensor of a plain FP8 cache.
struct PoolOptions {
  Index alignment;
  Index scales = 1;
  Role role = Role::data;
};

// Adds the caches, their scales and their features.
void lay_out_pools(Problem& problem, const PoolShape& shape, const Paging& paging,
                   const PoolOptions& options);

// Deals out the pages that exist in this cache.
PageMap map_pages(const Problem& problem, const std::string& cache, const Paging& paging);

}  // namespace kvgate::harness
