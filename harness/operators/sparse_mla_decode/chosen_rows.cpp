#include "harness/operators/sparse_mla_decode/chosen_rows.hpp"

#include "harness/cases/lengths.hpp"
#include "harness/tensors/random.hpp"

namespace kvgate::harness {
namespace {

// Some lists begin with whole tiles of holes, and some are nothing else.
void punch_holes(std::vector<Index>& positions, Index request, const RandomStream& stream) {
  const Index size = std::ssize(positions);
  const Index leading =
      request % 5 == 3 ? size : request % 2 * std::min(2 * ChosenRows::tile, size / 2);
  for (Index i = 0; i < size; ++i) {
    const Index draw = stream.below(16, i);
    if (i < leading || draw < 4) {
      positions[i] = ChosenRows::hole;
    } else if (draw == 4 && i > 0) {
      positions[i] = positions[i - 1];
    }
  }
}

// One from each of k equal stretches, in any order; then holes.
std::vector<Index> pick(Index k, Index length, const RandomStream& stream) {
  const Index count = std::clamp<Index>(length, 0, k);
  std::vector<Index> positions(count);
  for (Index i = 0; i < count; ++i) {
    const Index begin = i * length / count;
    positions[i] = begin + stream.below((i + 1) * length / count - begin, i);
  }
  shuffle(positions, stream[1]);
  positions.resize(k, ChosenRows::hole);
  return positions;
}

}  // namespace

ChosenRows::ChosenRows(const Case& c, const SparsePool& pool)
    : pool_(pool), tokens_(c.integer("tokens")) {
  const auto lengths = request_lengths(c);
  for (Index request = 0; request < std::ssize(lengths); ++request) {
    const RandomStream own = RandomStream(pool.paging.seed, pool.prefix + "indices")[request];
    const Index rows = pool.paging.lengths[request];
    Index count = c.is_default("counts") ? pool.k : std::min(pool.k, rows);
    if (!c.is_default("counts") && request % 2 == 1) count = own[-1].below(count + 1);
    auto& read = read_.emplace_back(rows);
    for (Index token = 0; token < tokens_; ++token) {
      auto positions =
          pick(count, (lengths[request] - (tokens_ - 1 - token)) / pool.ratio, own[token]);
      if (!c.is_default("holes")) punch_holes(positions, request, own[token][2]);
      for (const Index position : positions) {
        if (position != hole) read[position] = true;
      }
      lists_.push_back(std::move(positions));
    }
  }
}

void ChosenRows::write(const Problem& problem, const PageMap& map, Unused unused) const {
  const Tensor& indices = problem.tensor(pool_.prefix + "indices");
  const Tensor* counts = problem.find(pool_.prefix + "index_counts");
  const Index page_size = pool_.paging.page_size;
  // The last logical page is a spare.
  const auto spare = static_cast<std::int32_t>(map.page_at(map.logical_pages() - 1) * page_size);
  if (counts != nullptr) Poison::for_indices(unused, spare).fill(problem, indices);
  for (Index request = 0; request < indices.shape[0]; ++request) {
    if (counts != nullptr)
      *problem.data<std::int32_t>(*counts, {request}) = std::ssize(list(request, 0));
    for (Index token = 0; token < tokens_; ++token) {
      auto* slot = problem.data<std::int32_t>(indices, {request, token});
      for (const Index at : list(request, token)) {
        *slot++ =
            at == hole ? -1 : map.page_of(request, at / page_size) * page_size + at % page_size;
      }
    }
  }
}

}  // namespace kvgate::harness
