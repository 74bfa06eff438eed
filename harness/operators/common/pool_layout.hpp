// Lays out the caches of a case as pools of pages.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/axis.hpp"
#include "harness/cases/declaration.hpp"
#include "harness/cases/description.hpp"
#include "harness/operators/common/paging.hpp"
#include "harness/tensors/cache_formats.hpp"
#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

// The `kv` axis, with every format of that kind of cache.
Axis kv_axis(CacheKind kind);
// Adds the caches and their scales, with the features of their formats and layouts.
void describe_pools(Description& description, CacheKind kind, TensorRole role);
// Null if the case's `kv` is no format of that kind.
inline const CacheFormat* format_of(const Case& c, CacheKind kind) {
  return find_cache_format(kind, c.text("kv"));
}

Axis kv_heads_axis();
Axis dim_axis(Index multiple);
Axis scales_axis();

struct PoolShape {
  std::vector<std::string> names;  // One cache, or K and V.
  const CacheFormat* format;
  const PageLayout* layout;
  Index dim;
  kvgate_dtype dtype = KVGATE_U8;
  Shape page = {};     // The shape after the axis of pages.
  Shape strides = {};  // Within a page; none means contiguous.

  Index page_bytes() const;
};

// The type of a cache's values, from the `kv` axis; of its FP8 part, if it is packed.
kvgate_dtype kv_dtype(const std::string& kv);
// Whether a latent cache of the case's format holds more than its values.
bool is_packed(const Case& c);

// Of a valid case. A latent cache has a width of its own, and only one of `heads` has heads.
PoolShape pool_of(const Case& c, CacheKind kind, const Paging& paging);
// Why the case's `cache` does not go with such a pool, or nothing.
std::string why_layout_invalid(const Case& c, CacheKind kind);

// `scales` is the length of each scale tensor of a plain FP8 cache.
struct PoolOptions {
  const Declaration& declaration;
  Index scales = 1;
  Role role = Role::data;
};

// Adds the caches, their scales and their features.
void lay_out_pools(Problem& problem, const PoolShape& shape, const Paging& paging,
                   const PoolOptions& options);

// Deals out the pages that exist in this cache.
PageMap map_pages(const Problem& problem, const std::string& cache, const Paging& paging);

}  // namespace kvgate::harness
