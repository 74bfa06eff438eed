// The keys of sparse_mla_decode: the slots in a query's list, less its holes.
#pragma once

#include <algorithm>

#include "harness/operators/attention/inputs.hpp"

namespace kvgate::harness {

class SparseInputs final : public CachedInputs {
 public:
  explicit SparseInputs(const Problem& problem) : CachedInputs(problem, "kv_cache", "kv_cache") {
    const Index slots = k().pages * k().page_size;
    for (Index number = 0; number < index().rows(); number += index().heads()) {
      const QueryRow row = index().row(number);
      for (const Index slot : entries(row)) {
        if (slot >= -1 && slot < slots) continue;
        throw BadInput("indices: expected -1 or a slot below {} for request {}, token {}, got {}",
                       slots, row.request, row.token, slot);
      }
    }
  }

  Sharing sharing() const override { return {1, index().heads()}; }

  KeyList list(const QueryRow& row) const override {
    const auto slots = std::make_shared<std::vector<std::int32_t>>();
    std::ranges::remove_copy(entries(row), std::back_inserter(*slots), -1);
    const Index keys = std::ssize(*slots);
    return {keys,
            [slots, page_size = k().page_size](Index key, Index) {
              return CacheRow{(*slots)[key] / page_size, (*slots)[key] % page_size};
            },
            [keys](Index) { return keys - 1; }, keys};
  }

  std::string key_name(const QueryRow& row, Index key) const override {
    const auto all = entries(row);
    const auto at = std::ranges::find_if(all, [&](Index slot) { return slot >= 0 && key-- == 0; });
    return fmt::format("entry {} of indices", at - all.begin());
  }

 private:
  std::span<const std::int32_t> entries(const QueryRow& row) const {
    const Tensor& indices = problem().tensor("indices");
    return {problem().data<std::int32_t>(indices, {row.request, row.token}),
            static_cast<std::size_t>(indices.shape[2])};
  }
};

}  // namespace kvgate::harness
