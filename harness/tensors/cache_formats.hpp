// The one table of what a paged cache may hold, and of how a page may be ordered.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "references/quantise.hpp"

namespace kvgate::harness {

// What a cache is of.
enum class CacheKind { heads, latent, indexer };
constexpr std::array<std::string_view, 3> cache_kind_names{"heads", "latent", "indexer"};

// One kind of number in a token's row.
struct Plane {
  enum class Content { values, rope, scales, padding };
  // `block` is in the row, just before the values that it scales.
  enum class Place { row, page_end, own_tensor, block };

  Content content;
  ref::Format format;
  // In a row. For values, 0 leaves it to the case. Scales share the values out equally.
  ref::Index count = 0;
  Place place = Place::row;
  ref::Index group = 0;  // In place of a count of scales: the values that each has.

  // `dim`, here and below, is the case's count of values.
  ref::Index count_in(ref::Index dim) const;
};

struct CacheFormat {
  std::string name;     // The value of the `kv` axis.
  std::string feature;  // That a kernel must list; empty if every kernel takes it.
  std::vector<CacheKind> kinds;
  std::vector<Plane> planes;  // The values, and then the others in the order of their addresses.
  ref::ScaleRule rule = {};   // By which a writer computes the scales in the page.
  ref::Index stride_multiple = 1;  // Of the page stride, in bytes.
  // A byte's two values of 4 bits are half a block apart. Otherwise they are neighbours.
  bool split_nibbles = false;

  ref::Format values() const { return planes.front().format; }
  const Plane* find(Plane::Content content) const;
  // Whether a page holds more than one plane. Its tensor is then uint8.
  bool packed() const;
  // Of one token's planes in this place. A row has its blocks.
  ref::Index bytes_in(Plane::Place place, ref::Index dim) const;
  // From the start of the token's bytes in the plane's place.
  ref::Index offset_of(const Plane& plane, ref::Index dim) const;
  // How many numbers a token stands for.
  ref::Index width(ref::Index dim) const;
  // What `dim` must be a multiple of.
  ref::Index dim_multiple() const;
};

const std::vector<CacheFormat>& cache_formats();
// Null if caches of that kind lack the format.
const CacheFormat* find_cache_format(CacheKind kind, const std::string& name);
std::vector<std::string> cache_format_names(CacheKind kind);

// An order of the values within a page. It goes with any format of these kinds.
struct PageLayout {
  // What holds all of a token's heads, or of a page's, or of the pool's.
  enum class Heads { in_token, in_page, in_pool };

  std::string name;  // The value of the `cache` axis.
  std::vector<std::string> features;
  std::vector<CacheKind> kinds;
  Heads heads = Heads::in_token;
  ref::Index tile = 0;       // If not 0, values lie in squares of this many tokens and values.
  bool shared_rows = false;  // A row holds K and then V.
  bool gapped_v = false;     // V's rows have gaps, so that none of its strides is K's.
};

const std::vector<PageLayout>& page_layouts();
// The other values of the `cache` axis only space the pages out, and give the first layout.
const PageLayout& page_layout(const std::string& name);

}  // namespace kvgate::harness
