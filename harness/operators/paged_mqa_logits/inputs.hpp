// Reads a paged_mqa_logits problem's bytes back as the reference's arguments.
#pragma once

#include <optional>

#include "harness/operators/common/page_table.hpp"
#include "references/mqa_logits.hpp"

namespace kvgate::harness {

// A q that has the cache's format, with scales in `q_scale`, as pages of tokens. None if it is FP8.
std::optional<CacheView> scaled_queries(const Problem& problem);

class LogitsInputs {
 public:
  // The problem must outlive it. Throws BadInput if its table or lengths break the contract.
  explicit LogitsInputs(const Problem& problem);

  const CacheView& cache() const { return cache_; }
  Index tokens() const { return tokens_; }
  Index rows() const { return table_.batch() * tokens_; }
  Index length(Index row) const;
  ref::MqaLogits query(Index row) const;

 private:
  const Problem& problem_;
  CacheView cache_;
  PageTable table_;
  Index tokens_;
};

}  // namespace kvgate::harness
