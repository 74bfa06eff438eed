// The axes of a pool of pages, and the tensors that a page of a case has.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/axis.hpp"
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

// Every value of the `cache` axis that goes with one of these kinds.
Axis cache_axis_of(std::initializer_list<CacheKind> kinds);
Axis kv_heads_axis();
Axis dim_axis(Index multiple);
Axis v_dim_axis(Index multiple);
Axis latent_axis();
Axis rope_axis();
Axis scales_axis();

Index v_dim_of(const Case& c);

// The values of a latent cache's row, and those of them that are V.
struct LatentWidths {
  Index row;
  Index v;
  bool operator==(const LatentWidths&) const = default;
};
LatentWidths latent_widths(const Case& c, const CacheFormat& format);

// One tensor of a pool, but for its axis of pages.
struct PoolTensor {
  std::string name;
  kvgate_dtype dtype;
  Shape page;
  Shape strides;
  Index offset = 0;  // In bytes, from its part of the page.
  Index dim = 0;     // The values of a row; 0 if it holds scales.

  Index page_bytes() const;  // From the start of its part to its own end.
};

struct PoolShape {
  const CacheFormat* format;
  const PageLayout* layout;
  // A part of a page has a buffer or a stretch of the page to itself: K, V, or both.
  std::vector<std::vector<PoolTensor>> parts = {};
  std::vector<std::string> features = {};
  Index token_bytes = 0;  // That a kernel must read, of all caches together.

  // One cache, or K and V.
  std::vector<std::string> names() const;
};

// The type of a cache's values, from the `kv` axis; of its FP8 part, if it is packed.
kvgate_dtype kv_dtype(const std::string& kv);
// Whether a cache of the case's format, unless it is an indexer's, holds more than its values.
bool is_packed(const Case& c);
// Whether it is BF16, or one of the packed formats that are made of BF16 latents.
bool holds_bf16(const Case& c);

// Of a valid case. Only a cache of `heads` has heads.
PoolShape pool_of(const Case& c, CacheKind kind, const Paging& paging);
// Of one head, whose rows have `dim` values.
PoolShape single_cache(const CacheFormat& format, const std::string& name, Index dim,
                       const Paging& paging);
// A latent cache of this format and name, whatever the case's `kv` is.
PoolShape latent_pool(const Case& c, const CacheFormat& format, const std::string& name,
                      const Paging& paging);
// Why the case's format, sizes and layout make no such pool, or nothing.
std::string why_pool_invalid(const Case& c, CacheKind kind);

}  // namespace kvgate::harness
