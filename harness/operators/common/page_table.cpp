#include "harness/operators/common/page_table.hpp"

#include <algorithm>

#include "harness/core/error.hpp"

namespace kvgate::harness {
namespace {

using std::int32_t;

void lay_out_csr(Problem& problem, const Paging& paging) {
  Index entries = 0;
  for (Index request = 0; request < paging.batch(); ++request) {
    entries += paging.reserved_pages(request);
  }
  problem.add("page_indptr", Role::metadata, KVGATE_I32, {paging.batch() + 1});
  problem.add("page_indices", Role::metadata, KVGATE_I32, {std::max<Index>(entries, 1)});
  problem.add("last_page_len", Role::metadata, KVGATE_I32, {paging.batch()});
  problem.scalars["max_pages"] = paging.width();
}

// The last logical page is a spare, so a plausible entry leads to plausible keys of no request.
Poison unused_entries(const PageMap& map, Unused unused) {
  return Poison::for_indices(unused, map.page_at(map.logical_pages() - 1));
}

void fill_csr(const Problem& problem, const Paging& paging, const PageMap& map, Unused unused) {
  const Tensor& indices = problem.tensor("page_indices");
  unused_entries(map, unused).fill(problem, indices);
  auto* pages = problem.data<int32_t>(indices);
  auto* indptr = problem.data<int32_t>(problem.tensor("page_indptr"));
  auto* last = problem.data<int32_t>(problem.tensor("last_page_len"));
  indptr[0] = 0;
  for (Index request = 0; request < paging.batch(); ++request) {
    const Index count = paging.pages_of(request);
    for (Index i = 0; i < count; ++i) pages[indptr[request] + i] = map.page_of(request, i);
    indptr[request + 1] = indptr[request] + count;
    last[request] = paging.lengths[request] - (count - 1) * paging.page_size;
  }
}

void fill_dense(const Problem& problem, const Paging& paging, const PageMap& map, Unused unused) {
  const Tensor& table = problem.tensor("page_table");
  const Tensor& lengths = problem.tensor("lengths");
  const Index sides = table.shape.size() == 3 ? 2 : 1;
  const Index tokens = lengths.elements() / paging.batch();
  unused_entries(map, unused).fill(problem, table);
  for (Index request = 0; request < paging.batch(); ++request) {
    for (Index side = 0; side < sides; ++side) {
      auto* row = problem.data<int32_t>(table, {request, side});
      for (Index i = 0; i < paging.pages_of(request); ++i) row[i] = map.page_of(request, i, side);
    }
    auto* row = problem.data<int32_t>(lengths, {request});
    for (Index token = 0; token < tokens; ++token) {
      row[token] = std::max<Index>(paging.lengths[request] - (tokens - 1 - token), 0);
    }
  }
}

}  // namespace

void describe_table(Description& description, const std::string& cache,
                    const std::string& lengths_dims) {
  using enum TensorRole;
  auto& tensors = description.tensors;
  tensors.push_back({index, "page_table", "batch capacity/page", "", cache});
  tensors.push_back({metadata, "lengths", lengths_dims});
  const Axis& table = *std::ranges::find(description.axes, "table", &Axis::name);
  for (const auto& form : table.words) {
    if (form != table.fallback)
      description.features.push_back({form + "_table", {{"table", form}}});
  }
  if (!table.takes("csr")) return;
  tensors.insert(tensors.end(), {{metadata, "page_indptr", "batch+1", "csr_table"},
                                 {index, "page_indices", "entries", "csr_table", cache},
                                 {metadata, "last_page_len", "batch", "csr_table"}});
}

void lay_out_table(Problem& problem, const Paging& paging, Index tokens) {
  if (paging.table != "dense") problem.features.insert(paging.table + "_table");
  if (paging.table == "csr") return lay_out_csr(problem, paging);
  const Index batch = paging.batch();
  const Index width = paging.width();
  if (paging.table == "interleaved") {
    problem.add("page_table", Role::metadata, KVGATE_I32, {batch, 2, width});
  } else {
    const Index stride = paging.table == "strided" ? width + 3 : width;
    problem.add("page_table", Role::metadata, KVGATE_I32, {batch, width}, {stride, 1});
  }
  problem.add("lengths", Role::metadata, KVGATE_I32,
              tokens > 0 ? Shape{batch, tokens} : Shape{batch});
}

void fill_table(const Problem& problem, const Paging& paging, const PageMap& map, Unused unused) {
  (paging.table == "csr" ? fill_csr : fill_dense)(problem, paging, map, unused);
}

PageTable::PageTable(const Problem& problem, const CacheView& cache) : page_size_(cache.page_size) {
  if (problem.uses("csr_table")) {
    read_csr(problem);
  } else {
    read_dense(problem);
  }
  validate_pages(cache.pages);
}

void PageTable::read_dense(const Problem& problem) {
  const Tensor& table = problem.tensor("page_table");
  const Tensor& lengths = problem.tensor("lengths");
  const Index room = table.shape.back() * page_size_;
  const Index tokens = lengths.shape.size() == 2 ? lengths.shape[1] : 1;
  if (table.shape.size() == 3) v_offset_ = table.strides[1];
  for (Index request = 0; request < lengths.shape[0]; ++request) {
    Index longest = 0;
    for (const Index length : std::span(problem.data<int32_t>(lengths, {request}), tokens)) {
      if (length < longest || length > room) {
        throw BadInput("lengths: expected {} to {} for request {}, got {}", longest, room, request,
                       length);
      }
      longest = length;
    }
    requests_.push_back({problem.data<int32_t>(table, {request}), longest});
  }
}

void PageTable::read_csr(const Problem& problem) {
  const Tensor& indices = problem.tensor("page_indices");
  const Tensor& last = problem.tensor("last_page_len");
  const auto* indptr = problem.data<int32_t>(problem.tensor("page_indptr"));
  for (Index request = 0; request < last.shape[0]; ++request) {
    const Index begin = indptr[request];
    const Index end = indptr[request + 1];
    if (begin < 0 || end < begin || end > indices.shape[0]) {
      throw BadInput("page_indptr: expected a range within {} entries for request {}, got {} to {}",
                     indices.shape[0], request, begin, end);
    }
    const Index tail = *problem.data<int32_t>(last, {request});
    if (end > begin && (tail < 1 || tail > page_size_)) {
      throw BadInput("last_page_len: expected 1 to {} for request {}, got {}", page_size_, request,
                     tail);
    }
    requests_.push_back({problem.data<int32_t>(indices, {begin}),
                         end > begin ? (end - begin - 1) * page_size_ + tail : 0});
  }
}

void PageTable::validate_pages(Index pool_pages) const {
  for (Index request = 0; request < batch(); ++request) {
    for (Index position = 0; position < length(request); position += page_size_) {
      for (const Index side : {0, 1}) {
        const Index page = row(request, position, side).page;
        if (page >= 0 && page < pool_pages) continue;
        throw BadInput("page table: expected a page below {} for entry {} of request {}, got {}",
                       pool_pages, position / page_size_, request, page);
      }
    }
  }
}

}  // namespace kvgate::harness
