#include "harness/operators/attention/selected.hpp"

#include "harness/tensors/random.hpp"

namespace kvgate::harness {

void fill_selected_pages(const Problem& problem, const Paging& paging, const Queries& queries) {
  const Tensor& lists = problem.tensor("selected_pages");
  Index packed = 0;
  for (Index request = 0; request < queries.batch(); ++request) {
    for (Index token = 0; token < queries.tokens[request]; ++token, ++packed) {
      const Index seen =
          std::max<Index>(paging.lengths[request] - queries.tokens[request] + token + 1, 0);
      const Index own = ceil_div(seen, paging.page_size) - 1;
      const Index others = std::min(lists.shape[2] - 1, own);
      for (Index head = 0; head < lists.shape[0]; ++head) {
        const RandomStream stream = RandomStream(paging.seed, "selected")[request][token][head];
        std::vector<Index> pages;
        if (own >= 0) pages.push_back(own);
        for (Index i = 0; i < others; ++i) {
          const Index begin = i * own / others;
          pages.push_back(begin + stream.below((i + 1) * own / others - begin, i));
        }
        shuffle(pages, stream[1]);
        pages.resize(lists.shape[2], -1);
        std::ranges::copy(pages, problem.data<std::int32_t>(lists, {head, packed}));
      }
    }
  }
}

SelectedInputs::SelectedInputs(const Problem& problem)
    : CachedInputs(problem, "k_cache", "v_cache"), table_(problem, k()) {
  for (Index number = 0; number < index().rows(); number += group()) {
    const QueryRow row = index().row(number);
    for (const Index page : entries(row)) {
      if (page >= -1 && page * k().page_size <= position(row)) continue;
      throw BadInput(
          "selected_pages: expected -1 or a page up to {} for request {}, token {}, got {}",
          position(row) / k().page_size, row.request, row.token, page);
    }
  }
}

Index SelectedInputs::position(const QueryRow& row) const {
  return table_.length(row.request) - index().tokens(row.request) + row.token;
}

std::span<const std::int32_t> SelectedInputs::entries(const QueryRow& row) const {
  const Tensor& lists = problem().tensor("selected_pages");
  const Index pages = ceil_div(std::max<Index>(position(row) + 1, 0), k().page_size);
  return {problem().data<std::int32_t>(lists,
                                       {row.head / group(), index().number(row) / index().heads()}),
          static_cast<std::size_t>(std::min(pages, lists.shape[2]))};
}

std::vector<Index> SelectedInputs::positions_seen(const QueryRow& row) const {
  std::vector<Index> positions;
  for (const Index page : entries(row)) {
    const Index end = std::min((page + 1) * k().page_size, position(row) + 1);
    for (Index at = std::max<Index>(page * k().page_size, 0); at < end; ++at)
      positions.push_back(at);
  }
  return positions;
}

KeyList SelectedInputs::list(const QueryRow& row) const {
  const auto positions = std::make_shared<std::vector<Index>>(positions_seen(row));
  const Index keys = std::ssize(*positions);
  return {keys,
          [this, positions, row](Index key, Index side) {
            return table_.row(row.request, (*positions)[key], side);
          },
          [keys](Index) { return keys - 1; }, std::ssize(entries(row))};
}

std::string SelectedInputs::key_name(const QueryRow& row, Index key) const {
  return fmt::format("key {}", positions_seen(row).at(key));
}

}  // namespace kvgate::harness
