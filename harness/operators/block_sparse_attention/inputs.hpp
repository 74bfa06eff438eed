// The keys of block_sparse_attention: those of the blocks in a query block's two lists.
#pragma once

#include <algorithm>

#include "harness/operators/attention/inputs.hpp"

namespace kvgate::harness {

class BlockInputs final : public CachedInputs {
 public:
  // K and V are read as caches with one page per request.
  explicit BlockInputs(const Problem& problem)
      : CachedInputs(problem, "k", "v"),
        q_block_(problem.integer("q_block")),
        kv_block_(problem.integer("kv_block")) {}

  Sharing sharing() const override { return {q_block_, 1}; }

  // Full blocks come first and the others in rising order, so a query sees the start of the list.
  KeyList list(const QueryRow& row) const override {
    const auto keys = std::make_shared<std::vector<Index>>();
    if (problem().uses("full_blocks")) append_keys(*keys, "full", row);
    const Index unmasked = std::ssize(*keys);
    append_keys(*keys, "mask", row);
    const Index first = k().page_size - index().tokens(row.request);
    return {std::ssize(*keys),
            [keys, row](Index key, Index) { return CacheRow{row.request, (*keys)[key]}; },
            [keys, unmasked, first](Index token) {
              const auto end =
                  std::upper_bound(keys->begin() + unmasked, keys->end(), first + token);
              return end - keys->begin() - 1;
            },
            ceil_div(std::ssize(*keys), kv_block_)};
  }

  std::string key_name(const QueryRow& row, Index key) const override {
    return fmt::format("key {}", list(row).row(key, 0).token);
  }

 private:
  const std::int32_t* entry(const Tensor& tensor, const QueryRow& row) const {
    return problem().data<std::int32_t>(
        tensor, {row.request % tensor.shape[0], row.head % tensor.shape[1], row.token / q_block_});
  }

  void append_keys(std::vector<Index>& keys, const std::string& kind, const QueryRow& row) const {
    const Tensor& indices = problem().tensor(kind + "_block_idx");
    const Index count = *entry(problem().tensor(kind + "_block_cnt"), row);
    if (count < 0 || count > indices.shape[3]) {
      throw BadInput("{}_block_cnt: expected 0 to {} for request {}, head {}, got {}", kind,
                     indices.shape[3], row.request, row.head, count);
    }
    std::vector<Index> blocks(entry(indices, row), entry(indices, row) + count);
    std::ranges::sort(blocks);
    const Index length = k().page_size;
    for (const Index block : blocks) {
      if (block < 0 || block * kv_block_ >= length) {
        throw BadInput("{}: expected a block below {} for request {}, head {}, got {}",
                       indices.name, ceil_div(length, kv_block_), row.request, row.head, block);
      }
      const Index end = std::min((block + 1) * kv_block_, length);
      for (Index key = block * kv_block_; key < end; ++key) keys.push_back(key);
    }
  }

  Index q_block_;
  Index kv_block_;
};

}  // namespace kvgate::harness
