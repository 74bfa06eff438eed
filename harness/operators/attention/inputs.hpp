// Reads an attention problem's bytes back as the reference's arguments.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "harness/operators/attention/queries.hpp"
#include "harness/tensors/cache_view.hpp"
#include "references/attention.hpp"

namespace kvgate::harness {

// The problem must outlive it.
class AttentionInputs {
 public:
  // Runs of this many tokens, by this many heads, have one list of keys.
  struct Sharing {
    Index tokens = 1;
    Index heads = 1;
  };

  explicit AttentionInputs(const Problem& problem) : problem_(problem), index_(problem) {}
  virtual ~AttentionInputs() = default;

  const Problem& problem() const { return problem_; }
  const QueryIndex& index() const { return index_; }

  virtual Sharing sharing() const = 0;
  virtual ref::Arithmetic arithmetic(const Declaration& declaration) const = 0;
  // The rows must have one list of keys.
  virtual ref::Attention attention(std::span<const QueryRow> rows) const = 0;
  virtual Index keys(const QueryRow& row) const = 0;
  // What the user calls a row's key of this number: "key 17".
  virtual std::string key_name(const QueryRow& row, Index key) const = 0;

 private:
  const Problem& problem_;
  QueryIndex index_;
};

// Throws BadInput if the problem's metadata breaks the contract.
using ReadInputs = std::unique_ptr<AttentionInputs> (*)(const Problem&);

// The keys that some rows attend to, in order.
struct KeyList {
  Index keys = 0;
  // `side` is 0 for K and 1 for V. The head is left to the caller.
  std::function<CacheRow(Index key, Index side)> row;
  // The last key that a query token sees; negative if it sees none.
  std::function<Index(Index token)> position;
  Index jumps = 0;  // At most this many keys do not follow the one before them in their request.
};

// Of an operator whose queries are in `q` and whose keys are in caches.
class CachedInputs : public AttentionInputs {
 public:
  CachedInputs(const Problem& problem, const std::string& k, const std::string& v);

  const CacheView& k() const { return k_; }
  const CacheView& v() const { return v_; }
  // The second pool, whose rows are both K and V. It has no pages if there is none.
  const CacheView& extra() const { return extra_; }
  Index group() const { return index().heads() / k_.heads; }
  virtual KeyList list(const QueryRow& row) const = 0;

  ref::Arithmetic arithmetic(const Declaration& declaration) const override;
  ref::Attention attention(std::span<const QueryRow> rows) const override;
  // With other keys than their own.
  ref::Attention attention(std::span<const QueryRow> rows, const KeyList& list,
                           Index kv_head) const;
  Index keys(const QueryRow& row) const override { return list(row).keys; }

 private:
  ref::Query query(const QueryRow& row, const KeyList& list) const;

  CacheView k_;
  CacheView v_;
  CacheView extra_;
};

template <class Inputs>
std::unique_ptr<AttentionInputs> read_inputs(const Problem& problem) {
  return std::make_unique<Inputs>(problem);
}

}  // namespace kvgate::harness
