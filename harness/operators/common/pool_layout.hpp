// Lays out the caches of a case as pools of pages.
#pragma once

#include <string>

#include "harness/cases/declaration.hpp"
#include "harness/operators/common/pool_shape.hpp"

namespace kvgate::harness {

// `scales` is the length of each scale tensor of a plain FP8 cache.
struct PoolOptions {
  const Declaration& declaration;
  Index scales = 1;
  Role role = Role::data;
  std::string prefix = {};  // Of the format's feature.
};

// Adds the caches, their scales and their features.
void lay_out_pools(Problem& problem, const PoolShape& shape, const Paging& paging,
                   const PoolOptions& options);

// Deals out the pages that exist in this cache.
PageMap map_pages(const Problem& problem, const std::string& cache, const Paging& paging);

}  // namespace kvgate::harness
