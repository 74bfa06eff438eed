// Where each value of a paged cache lies, in any format and layout of cache_formats.hpp.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "harness/tensors/cache_formats.hpp"
#include "harness/tensors/elements.hpp"

namespace kvgate::harness {

constexpr Index latent_dim = 512;
constexpr Index rope_dim = 64;
constexpr Index most_dim = 1024;

// One token of one head.
struct CacheRow {
  Index page;
  Index token;
  Index head = 0;
  bool extra = false;  // It is in the second of two pools.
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
  // Values lie in runs of this many, the first of which begins `run_offset` into the row.
  Index run = 0;
  Index run_offset = 0;
  Index run_stride = 0;
  Index tile = 0;              // As in PageLayout.
  bool split_nibbles = false;  // As in CacheFormat.
  bool padded = false;         // Whether some of a token's bytes hold nothing.
  Index rope = 0;
  Index rope_offset = 0;  // From the row.

  // Scales that are stored in the page, each for `group` values; none if that is 0.
  Index group = 0;
  Format scale_format = Format::fp32;
  ref::ScaleRule rule = {};
  Index scale_offset = 0;  // From the page.
  Index scale_token_stride = 0;
  Index scale_head_stride = 0;
  Index scale_stride = 0;  // From group to group.
  // A scale per head on top of those, which is 1 where the call has none.
  std::vector<double> head_scales = {};

  Index dim() const { return values + rope; }
  Index groups() const { return group == 0 ? 0 : values / group; }

  std::byte* rope_at(const CacheRow& row) const { return row_at(row) + rope_offset; }
  std::byte* scale_at(const CacheRow& row, Index index = 0) const;
  // A page with the gaps and other layers that go with it: one part, or one for each head.
  std::vector<std::span<std::byte>> whole_page(Index page) const;

  // The codes of a row's `values`, each in bytes_of(format) bytes.
  void read_codes(const CacheRow& row, std::span<std::byte> to) const;
  void write_codes(const CacheRow& row, std::span<const std::byte> from) const;
  // A row's `values`, without their scales.
  void read_stored(const CacheRow& row, std::span<double> to) const;
  // The first to.size() real values.
  void read(const CacheRow& row, std::span<double> to) const;

  std::byte* row_at(const CacheRow& row) const;
};

// Room for the codes of any row.
using RowCodes = std::array<std::byte, 2 * most_dim>;

CacheView cache_view(const Problem& problem, const std::string& name);

// "k_scale" for "k_cache".
std::string scale_name(const std::string& cache);
// "k_scale_cache" for "k_cache": the view of the scales that follow a page of several heads.
inline std::string scale_cache_name(const std::string& cache) {
  return scale_name(cache) + "_cache";
}

}  // namespace kvgate::harness
