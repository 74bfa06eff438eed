// The keys of paged_attention and mla_decode: those of the request, through its page table.
#pragma once

#include "harness/operators/attention/inputs.hpp"
#include "harness/operators/common/page_table.hpp"

namespace kvgate::harness {

class PagedInputs final : public CachedInputs {
 public:
  explicit PagedInputs(const Problem& problem)
      : CachedInputs(problem, cache_name(problem, "k_cache"), cache_name(problem, "v_cache")),
        table_(problem, k()) {}

  const PageTable& table() const { return table_; }

  Sharing sharing() const override { return {problem().tensor("q").shape[1], group()}; }

  KeyList list(const QueryRow& row) const override {
    const Index length = table_.length(row.request);
    return {length,
            [this, row](Index key, Index side) { return table_.row(row.request, key, side); },
            [first = length - index().tokens(row.request)](Index token) { return first + token; }};
  }

  std::string key_name(const QueryRow&, Index key) const override {
    return fmt::format("key {}", key);
  }

 private:
  static std::string cache_name(const Problem& problem, const std::string& own) {
    return problem.find(own) != nullptr ? own : "kv_cache";
  }

  PageTable table_;
};

}  // namespace kvgate::harness
