// Where each value of a paged cache lies, in any format and layout of cache_formats.hpp.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "harness/tensors/cache_formats.hpp"
#include "harness/tensors/elements.hpp"

namespace kvgate::harness {

constexpr Index latent_dim = 512;
constexpr Index rope_dim = 64;

// One token of one head.
struct CacheRow {
  Index page;
  Index token;
  Index head = 0;
};

// A row is `values` in `format`, then `rope` values in BF16. Offsets and strides are in bytes.
struct CacheView {
  std::span<std::byte> buffer;
  Index offset = 0;
  Index pages = 0;
  Index page_size = 0;
  Index heads = 1;
  Index page_bytes = 0;  // What the tensor has of each page stride.
  Index page_stride = 0;
  Index token_stride = 0;
  Index head_stride = 0;

  Format format = Format::bf16;
  Index values = 0;
  Index tile = 0;       // As in PageLayout.
  bool padded = false;  // Whether some of a token's bytes hold nothing.
  Index rope = 0;
  Index rope_offset = 0;  // From the row.

  // Scales that are stored in the page, each for `group` values; none if that is 0.
  Index group = 0;
  Format scale_format = Format::fp32;
  Index scale_offset = 0;  // From the page.
  Index scale_stride = 0;  // From token to token.
  // Otherwise a scale per head, which is 1 for a 16-bit cache.
  std::vector<double> head_scales = {};

  Index dim() const { return values + rope; }
  Index groups() const { return group == 0 ? 0 : values / group; }
  // This many values from a multiple of it on are contiguous.
  Index run() const { return tile > 0 ? tile : values; }

  std::byte* value_at(const CacheRow& row, Index index = 0) const;
  std::byte* rope_at(const CacheRow& row) const { return value_at(row) + rope_offset; }
  std::byte* scale_at(const CacheRow& row, Index index = 0) const;
  // A page with the gaps and other layers that go with it.
  std::span<std::byte> whole_page(Index page) const;

  // The first to.size() of `values`, without their scale.
  void read_stored(const CacheRow& row, std::span<double> to) const;
  // The first to.size() real values.
  void read(const CacheRow& row, std::span<double> to) const;
};

CacheView cache_view(const Problem& problem, const std::string& name);

// "k_scale" for "k_cache".
std::string scale_name(const std::string& cache);

}  // namespace kvgate::harness
