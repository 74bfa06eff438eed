// The keys of sparse_mla_decode: the slots in a query's lists, less their holes.
#pragma once

#include <algorithm>

#include "harness/operators/attention/inputs.hpp"

namespace kvgate::harness {

class SparseInputs final : public CachedInputs {
 public:
  explicit SparseInputs(const Problem& problem) : CachedInputs(problem, "kv_cache", "kv_cache") {
    pools_.push_back({k(), problem.tensor("indices"), problem.find("index_counts")});
    if (problem.uses("extra_pool")) {
      pools_.push_back(
          {extra(), problem.tensor("extra_indices"), problem.find("extra_index_counts"), true});
    }
    for (const Pool& pool : pools_) {
      for (Index number = 0; number < index().rows(); number += index().heads()) {
        validate(pool, index().row(number));
      }
    }
  }

  Sharing sharing() const override { return {1, index().heads()}; }

  KeyList list(const QueryRow& row) const override {
    const auto rows = std::make_shared<std::vector<CacheRow>>();
    for (const Pool& pool : pools_) {
      const Index page_size = pool.cache.page_size;
      for (const Index slot : entries(pool, row)) {
        if (slot >= 0) rows->push_back({slot / page_size, slot % page_size, 0, pool.extra});
      }
    }
    const Index keys = std::ssize(*rows);
    return {keys, [rows](Index key, Index) { return (*rows)[key]; },
            [keys](Index) { return keys - 1; }, keys};
  }

  std::string key_name(const QueryRow& row, Index key) const override {
    for (const Pool& pool : pools_) {
      const auto all = entries(pool, row);
      const auto at =
          std::ranges::find_if(all, [&](Index slot) { return slot >= 0 && key-- == 0; });
      if (at != all.end())
        return fmt::format("entry {} of {}", at - all.begin(), pool.indices.name);
    }
    return "a key past the lists";
  }

 private:
  struct Pool {
    const CacheView& cache;
    const Tensor& indices;
    const Tensor* counts;
    bool extra = false;
  };

  Index count(const Pool& pool, Index request) const {
    return pool.counts != nullptr ? *problem().data<std::int32_t>(*pool.counts, {request})
                                  : pool.indices.shape[2];
  }

  std::span<const std::int32_t> entries(const Pool& pool, const QueryRow& row) const {
    return {problem().data<std::int32_t>(pool.indices, {row.request, row.token}),
            static_cast<std::size_t>(count(pool, row.request))};
  }

  void validate(const Pool& pool, const QueryRow& row) const {
    if (const Index listed = count(pool, row.request);
        listed < 0 || listed > pool.indices.shape[2]) {
      throw BadInput("{}: expected 0 to {} for request {}, got {}", pool.counts->name,
                     pool.indices.shape[2], row.request, listed);
    }
    const Index slots = pool.cache.pages * pool.cache.page_size;
    for (const Index slot : entries(pool, row)) {
      if (slot >= -1 && slot < slots) continue;
      throw BadInput("{}: expected -1 or a slot below {} for request {}, token {}, got {}",
                     pool.indices.name, slots, row.request, row.token, slot);
    }
  }

  std::vector<Pool> pools_;
};

}  // namespace kvgate::harness
