// Reads an attention problem's bytes back as the reference's arguments.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "harness/operators/attention/queries.hpp"
#include "harness/operators/common/cache_view.hpp"
#include "references/attention.hpp"

namespace kvgate::harness {

// The keys that some rows attend to, in order.
struct KeyList {
  Index keys = 0;
  // `side` is 0 for K and 1 for V. The head is left to the caller.
  std::function<CacheRow(Index key, Index side)> row;
  // The last key that a query token sees; negative if it sees none.
  std::function<Index(Index token)> position;
};

// What the attention operators differ in.
struct KeyLists {
  CacheView k;
  CacheView v;
  // Runs of this many tokens, by this many heads, have one list.
  Index tokens_together;
  Index heads_together;
  std::function<KeyList(const QueryRow&)> find;
};

// Throws BadInput if the problem's metadata breaks the contract. The lists point into the problem.
using ReadKeyLists = KeyLists (*)(const Problem&);

class AttentionInputs {
 public:
  // The problem must outlive it.
  AttentionInputs(const Problem& problem, ReadKeyLists read);

  const Problem& problem() const { return problem_; }
  const QueryIndex& index() const { return index_; }
  const KeyLists& lists() const { return lists_; }
  Index kv_head(Index head) const { return head / (index_.heads() / lists_.k.heads); }

  // The rows must have one list of keys.
  ref::Attention attention(std::span<const QueryRow> rows) const;

 private:
  ref::Query query(const QueryRow& row, const KeyList& list) const;

  const Problem& problem_;
  QueryIndex index_;
  KeyLists lists_;
};

}  // namespace kvgate::harness
