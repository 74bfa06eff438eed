// Page tables in their four forms: laid out, filled, and read back from a problem's bytes.
#pragma once

#include <cstdint>
#include <vector>

#include "harness/cases/description.hpp"
#include "harness/operators/common/paging.hpp"
#include "harness/tensors/cache_view.hpp"
#include "harness/tensors/poison.hpp"

namespace kvgate::harness {

// Adds the tensors and features of the forms that the `table` axis has.
void describe_table(Description& description, const std::string& cache,
                    const std::string& lengths_dims);

// `lengths` is [B], or with `tokens` [B, tokens]: each token sees one key more than the one before.
void lay_out_table(Problem& problem, const Paging& paging, Index tokens = 0);
void fill_table(const Problem& problem, const Paging& paging, const PageMap& map, Unused unused);

// It points into the problem's memory.
class PageTable {
 public:
  // Throws BadInput if a length or a used entry breaks the contract.
  PageTable(const Problem& problem, const CacheView& cache);

  Index batch() const { return std::ssize(requests_); }
  Index length(Index request) const { return requests_[request].length; }
  // `side` is 0 for K and 1 for V.
  CacheRow row(Index request, Index position, Index side = 0) const {
    return {requests_[request].pages[side * v_offset_ + position / page_size_],
            position % page_size_};
  }

 private:
  struct Request {
    const std::int32_t* pages;
    Index length;
  };

  void read_dense(const Problem& problem);
  void read_csr(const Problem& problem);
  void validate_pages(Index pool_pages) const;

  std::vector<Request> requests_;
  Index page_size_;
  Index v_offset_ = 0;
};

}  // namespace kvgate::harness
