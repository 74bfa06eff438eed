#include "harness/operators/common/cache_data.hpp"

#include <algorithm>

namespace kvgate::harness {
namespace {

// In place of a request.
constexpr Index everyone = -1;
constexpr Index nobody = -2;

Quantiser quantiser_of(const std::string& name, const CacheView& view) {
  Quantiser quantiser = name == "k_cache" ? k_quantiser : v_quantiser;
  quantiser.power_of_two = view.scale_format == Format::ue8m0;
  return quantiser;
}

struct LogicalPage {
  Index request = nobody;
  Index first_position = 0;
};

std::vector<LogicalPage> logical_pages_of(const Paging& paging, const PageMap& map) {
  std::vector<LogicalPage> logical_pages(map.logical_pages());
  for (Index i = 0; i < paging.shared_pages(); ++i)
    logical_pages[i] = {everyone, i * paging.page_size};
  for (Index request = 0; request < paging.batch(); ++request) {
    for (Index i = paging.shared_pages(); i < paging.pages_of(request); ++i) {
      logical_pages[map.logical_page_of(request, i)] = {request, i * paging.page_size};
    }
  }
  return logical_pages;
}

class PoolWriter {
 public:
  PoolWriter(const PoolContents& contents, const FiniteParts& finite, const Paging& paging,
             const PageMap& map)
      : contents_(contents),
        finite_(finite),
        paging_(paging),
        map_(map),
        logical_pages_(logical_pages_of(paging, map)) {}

  void write_page(Index index) const {
    const LogicalPage& logical_page = logical_pages_[index];
    if (!is_covered(logical_page)) poison_page(index);
    const bool poisoned = contents_.unused == Unused::nan || contents_.unused == Unused::huge;
    const bool live = poisoned && is_live(logical_page);
    for (Index token = 0; token < paging_.page_size; ++token) {
      if (is_read(logical_page, token)) {
        write_token(index, token, logical_page.request, logical_page.first_position + token);
        continue;
      }
      const bool large = poisoned && stays_finite(logical_page, token, live);
      if (!large && contents_.unused != Unused::plausible) continue;
      write_token(index, token, nobody, paging_.prefix + 1 + index * paging_.page_size + token);
      if (large) enlarge_token(index, token);
    }
  }

 private:
  bool is_read(const LogicalPage& logical_page, Index token) const {
    if (logical_page.request < 0) return logical_page.request == everyone;
    const Index position = logical_page.first_position + token;
    return position < paging_.lengths[logical_page.request] &&
           contents_.is_read(logical_page.request, position);
  }

  bool is_live(const LogicalPage& page) const {
    for (Index token = 0; token < paging_.page_size; ++token) {
      if (is_read(page, token)) return true;
    }
    return false;
  }

  // Of a token that nobody reads. A key behind the window, in a page that the request still holds,
  // is its own earlier key in every engine.
  bool stays_finite(const LogicalPage& page, Index token, bool live) const {
    if (!live) return finite_.freed_pages;
    const bool in_tail = page.first_position + token >= paging_.lengths[page.request];
    return in_tail ? finite_.page_tail : contents_.windowed || finite_.freed_pages;
  }

  // Its scales stay plausible, so that its real values are finite in every format.
  void enlarge_token(Index index, Index token) const {
    for (Index side = 0; side < std::ssize(contents_.caches); ++side) {
      const CacheView& view = contents_.caches[side].view();
      RowCodes large;
      Poison::large(view.format).fill(large);
      for (CacheRow row{map_.page_at(index, side), token}; row.head < view.heads; ++row.head) {
        view.write_codes(row, large);
      }
    }
  }

  // Whether tokens will overwrite all of the logical page's bytes.
  bool is_covered(const LogicalPage& logical_page) const {
    for (const CacheData& cache : contents_.caches) {
      if (cache.view().page_stride != cache.view().page_bytes || cache.view().padded) return false;
    }
    for (Index token = 0; token < paging_.page_size; ++token) {
      if (!is_read(logical_page, token)) return false;
    }
    return true;
  }

  void poison_page(Index index) const {
    for (Index side = 0; side < std::ssize(contents_.caches); ++side) {
      const CacheView& view = contents_.caches[side].view();
      for (const auto part : view.whole_page(map_.page_at(index, side))) {
        Poison::for_input(contents_.unused, view.format).fill(part);
      }
    }
  }

  void write_token(Index index, Index token, Index request, Index position) const {
    for (Index side = 0; side < std::ssize(contents_.caches); ++side) {
      contents_.caches[side].write({map_.page_at(index, side), token}, request, position);
    }
  }

  const PoolContents& contents_;
  FiniteParts finite_;
  const Paging& paging_;
  const PageMap& map_;
  std::vector<LogicalPage> logical_pages_;
};

}  // namespace

CacheData::CacheData(const Problem& problem, const std::string& name, const Origin& origin,
                     const CachePattern& pattern)
    : name_(name),
      view_(cache_view(problem, name)),
      pattern_(pattern),
      stream_(origin.seed, name),
      prefix_(origin.prefix),
      values_(pattern.distribution, view_.format, quantiser_of(name, view_)),
      // Where the tensor has a scale too, that of a group only corrects it.
      group_unit_(problem.find(scale_name(name)) != nullptr ? values_.scale() : 1) {
  if (view_.rope > 0) rope_.emplace(pattern.distribution, Format::bf16, v_quantiser);
}

RandomStream CacheData::token_stream(Index request, Index position) const {
  // The prefix's last step ends on the bits of the position after it, so those are shared too.
  const bool steps = pattern_.distribution.draw == Draw::steps;
  const bool shared = position < prefix_ + (steps && prefix_ > 0 ? 1 : 0);
  return stream_[shared ? everyone : request]
                [pattern_.period > 0 ? position % pattern_.period : position];
}

RowSource CacheData::source(Index request, Index position, Index head) const {
  return {token_stream(request, position)[head], token_stream(request, position + 1)[head], head};
}

void CacheData::write(const CacheRow& to, Index request, Index position) const {
  const RandomStream token = token_stream(request, position);
  const RandomStream next = token_stream(request, position + 1);
  for (CacheRow row = to; row.head < view_.heads; ++row.head) {
    const RowSource from{token[row.head], next[row.head], row.head};
    if (rope_) rope_->write(from, view_.values, view_.rope, view_.rope_at(row));
    if (view_.group == 0) {
      values_.write(from, 0, view_.values, view_.row_at(row));
    } else {
      write_groups(row, from, token[-1]);
    }
  }
}

void CacheData::write_groups(const CacheRow& row, const RowSource& from,
                             const RandomStream& scales) const {
  RowCodes codes;
  values_.write(from, 0, view_.values, codes.data());
  for (Index g = 0; g < view_.groups(); ++g) {
    const Index number = row.head * view_.groups() + g;
    double scale = values_.group_scale(scales, number) / group_unit_;
    if (view_.rule.top < 0 && scales[-1].below(2, number) == 0) {
      scale = -scale;
      for (std::byte& code : std::span(codes).subspan(g * view_.group, view_.group)) {
        ref::store(view_.format, -ref::load(view_.format, &code), &code);
      }
    }
    ref::store(view_.scale_format, scale, view_.scale_at(row, g));
  }
  view_.write_codes(row, codes);
}

void CacheData::write_scales(const Problem& problem) const {
  if (const Tensor* scales = problem.find(scale_name(name_)))
    values_.write_scales(problem, *scales);
}

void fill_pools(const Problem& problem, const PoolContents& contents, const Paging& paging,
                const PageMap& map) {
  for (const CacheData& cache : contents.caches) cache.write_scales(problem);
  const PoolWriter writer(contents, problem.finite, paging, map);
  const Index page_bytes = contents.caches.front().view().page_bytes;
  const Index grain = ceil_div(least_threaded_work, page_bytes);
#pragma omp parallel for schedule(dynamic, grain) if (map.logical_pages() > 2 * grain)
  for (Index logical_page = 0; logical_page < map.logical_pages(); ++logical_page)
    writer.write_page(logical_page);
}

}  // namespace kvgate::harness
