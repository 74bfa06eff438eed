// How a case's requests are cut into pages, and which page of the pool each one gets.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "harness/cases/axis.hpp"
#include "harness/cases/case.hpp"

namespace kvgate::harness {

Axis page_axis(const std::string& fallback);
// The first choice of each is the default.
Axis cache_axis(std::vector<std::string> choices);
Axis table_axis(std::vector<std::string> choices);
Axis order_axis();
Axis prefix_axis();
Axis capacity_axis();

// What the contents of a cache depend on, beside their pattern.
struct Origin {
  Index seed;
  Index prefix = 0;
};

// Pages are counted in logical pages: first the shared prefix, then each request's own pages, then
// spares.
struct Paging {
  // Axes that the operator lacks take their usual defaults.
  explicit Paging(const Case& c);

  std::vector<Index> lengths;
  Index page_size;
  Index prefix;
  Index capacity;  // 0 is exact.
  std::string cache;
  std::string table;
  std::string order;
  Index seed;
  Index longest;  // The longest length that shapes must allow for.
  // A logical page is two pages of one pool, K and V, under an interleaved table of separate K and
  // V.
  Index sides = 1;

  Origin origin() const { return {seed, prefix}; }
  Index batch() const { return std::ssize(lengths); }
  Index width() const;
  Index pages_of(Index request) const { return ceil_div(lengths[request], page_size); }
  // With the pages that `capacity` keeps for it.
  Index reserved_pages(Index request) const { return capacity > 0 ? width() : pages_of(request); }
  Index shared_pages() const;
  Index own_pages(Index request) const;
  Index logical_pages() const;
  // Tokens in the pool that are read if each request reads its last `reach(request)` ones.
  template <class Reach>
  double unique_tokens(Reach reach) const;

  // `token_bytes` is what one token takes in one cache.
  std::string why_invalid(Index token_bytes) const;
};

template <class Reach>
double Paging::unique_tokens(Reach reach) const {
  const Index shared = shared_pages() * page_size;
  Index own = 0;
  Index shared_begin = shared;
  Index shared_end = 0;
  for (Index request = 0; request < batch(); ++request) {
    const Index end = lengths[request];
    const Index begin = std::max<Index>(end - reach(request), 0);
    if (begin == end) continue;
    own += std::max<Index>(end - std::max(begin, shared), 0);
    shared_begin = std::min(shared_begin, begin);
    shared_end = std::max(shared_end, std::min(end, shared));
  }
  return static_cast<double>(own + std::max<Index>(shared_end - shared_begin, 0));
}

// The page of every logical page.
class PageMap {
 public:
  // `pages` are those of the pool that exist, in rising order.
  PageMap(const Paging& paging, std::vector<std::int32_t> pages);

  Index logical_pages() const { return std::ssize(pages_) / sides_; }
  // `side` is 0 for K and 1 for V.
  std::int32_t page_at(Index logical_page, Index side = 0) const {
    return pages_[logical_page * sides_ + side % sides_];
  }
  // The logical page of a request's page number `index`.
  Index logical_page_of(Index request, Index index) const {
    return index < shared_pages_ ? index : first_pages_[request] + index - shared_pages_;
  }
  std::int32_t page_of(Index request, Index index, Index side = 0) const {
    return page_at(logical_page_of(request, index), side);
  }
  // The same pages for other requests, each of which is this one of the old.
  PageMap for_requests(const std::vector<Index>& old) const;

 private:
  std::vector<std::int32_t> pages_;
  std::vector<Index> first_pages_;
  Index shared_pages_;
  Index sides_;
};

// Sizes above this are invalid, so that no offset can overflow.
constexpr double most_bytes = 0x1p50;
std::string why_too_large(const char* what, double bytes);

}  // namespace kvgate::harness
