// Attention over selected pages: each query token and KV head has a list of its request's pages.
#pragma once

#include "harness/operators/attention/inputs.hpp"
#include "harness/operators/common/page_table.hpp"

namespace kvgate::harness {

// Each list has the query's own page, and others from all over those before it.
void fill_selected_pages(const Problem& problem, const Paging& paging, const Queries& queries);

class SelectedInputs final : public CachedInputs {
 public:
  explicit SelectedInputs(const Problem& problem);

  Sharing sharing() const override { return {1, group()}; }
  KeyList list(const QueryRow& row) const override;
  std::string key_name(const QueryRow& row, Index key) const override;

 private:
  Index position(const QueryRow& row) const;
  // The entries that a kernel reads.
  std::span<const std::int32_t> entries(const QueryRow& row) const;
  std::vector<Index> positions_seen(const QueryRow& row) const;

  PageTable table_;
};

}  // namespace kvgate::harness
