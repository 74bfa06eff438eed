#include "harness/operators/common/paging.hpp"

#include <fmt/core.h>

#include "harness/cases/lengths.hpp"
#include "harness/core/text.hpp"
#include "harness/tensors/random.hpp"

namespace kvgate::harness {
namespace {

constexpr Index spare_pages = 3;
constexpr Index most_pages = Index{1} << 30;

}  // namespace

Axis page_axis(const std::string& fallback) {
  return integer_axis(AxisRole::tile, "page", fallback, {1, 65536}, "tokens in a page");
}

Axis cache_axis(std::vector<std::string> choices) {
  return choice_axis(AxisRole::layout, "cache", std::move(choices), "how pages lie in the pool")
      .spread_by("layers");
}

Axis table_axis(std::vector<std::string> choices) {
  return choice_axis(AxisRole::layout, "table", std::move(choices), "form of the page table");
}

Axis order_axis() {
  return choice_axis(AxisRole::schedule, "order", {"shuffled", "linear", "reversed", "huge"},
                     "of the pages in the pool; huge puts them around offsets 2^31 and 2^32")
      .spread_by("huge");
}

Axis prefix_axis() {
  return integer_axis(AxisRole::data, "prefix", "0", {0, max_length},
                      "tokens that all requests share");
}

Axis capacity_axis() {
  return integer_axis(AxisRole::capacity, "capacity", "exact", {1, max_length},
                      "the length that shapes are sized for, whatever the lengths are", {"exact"});
}

Paging::Paging(const Case& c)
    : lengths(request_lengths(c)),
      page_size(c.integer("page")),
      prefix(c.has("prefix") ? c.integer("prefix") : 0),
      capacity(c.is_default("capacity") ? 0 : c.integer("capacity")),
      cache(c.has("cache") ? c.text("cache") : "nhd"),
      table(c.has("table") ? c.text("table") : "dense"),
      order(c.has("order") ? c.text("order") : "shuffled"),
      seed(c.integer("seed")),
      longest(std::max(capacity, std::ranges::max(lengths))) {}

Index Paging::width() const { return std::max<Index>(ceil_div(longest, page_size), 1); }

Index Paging::shared_pages() const { return std::min(prefix, longest) / page_size; }

Index Paging::own_pages(Index request) const {
  return std::max<Index>(reserved_pages(request) - shared_pages(), 0);
}

Index Paging::logical_pages() const {
  Index count = shared_pages() + spare_pages;
  for (Index request = 0; request < batch(); ++request) count += own_pages(request);
  return count;
}

std::string Paging::why_invalid(Index token_bytes) const {
  if (capacity > 0 && longest > capacity) {
    return fmt::format("capacity={} is less than the longest request, {}", capacity, longest);
  }
  const Index pages = std::max(logical_pages() * sides, table == "csr" ? batch() * width() : 0);
  if (pages > most_pages) {
    return fmt::format("the case needs {} pages, and the limit is {}", pages, most_pages);
  }
  return why_too_large("the cache", static_cast<double>(pages * page_size) * token_bytes);
}

PageMap::PageMap(const Paging& paging, std::vector<std::int32_t> pages)
    : pages_(std::move(pages)), shared_pages_(paging.shared_pages()), sides_(paging.sides) {
  if (paging.order == "reversed") {
    std::ranges::reverse(pages_);
  } else if (paging.order != "linear") {
    shuffle(pages_, RandomStream(paging.seed, "order"));
  }
  // However few pages the case uses, one of them is past every boundary.
  if (paging.order == "huge") std::iter_swap(pages_.begin(), std::ranges::max_element(pages_));

  Index logical_page = shared_pages_;
  for (Index request = 0; request < paging.batch(); ++request) {
    first_pages_.push_back(logical_page);
    logical_page += paging.own_pages(request);
  }
}

PageMap PageMap::for_requests(const std::vector<Index>& old) const {
  PageMap map = *this;
  map.first_pages_.clear();
  for (const Index request : old) map.first_pages_.push_back(first_pages_[request]);
  return map;
}

std::string why_too_large(const char* what, double bytes) {
  if (bytes <= most_bytes) return "";
  return fmt::format("{} would take {}, and the limit is {}", what, human_bytes(bytes),
                     human_bytes(most_bytes));
}

}  // namespace kvgate::harness
