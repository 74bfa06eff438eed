// The contents of caches, as a function of request, position and head, and never of the layout.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/operators/common/paging.hpp"
#include "harness/operators/common/values.hpp"
#include "harness/tensors/cache_view.hpp"
#include "harness/tensors/poison.hpp"

namespace kvgate::harness {

struct CachePattern {
  Distribution distribution = {};
  Index period = 0;  // Tokens repeat after this many; 0 is never.

  bool operator==(const CachePattern&) const = default;
};

class CacheData {
 public:
  CacheData(const Problem& problem, const std::string& name, const Origin& origin,
            const CachePattern& pattern);

  const CacheView& view() const { return view_; }
  const Distribution& distribution() const { return pattern_.distribution; }
  // Where a token's values come from. A query drawn from the same source points at that key.
  RowSource source(Index request, Index position, Index head) const;
  // Every head of one token.
  void write(const CacheRow& to, Index request, Index position) const;
  // The cache's scale tensor, if it has one.
  void write_scales(const Problem& problem) const;

 private:
  RandomStream token_stream(Index request, Index position) const;
  void write_groups(const CacheRow& row, const RowSource& from, const RandomStream& scales) const;

  std::string name_;
  CacheView view_;
  CachePattern pattern_;
  RandomStream stream_;
  Index prefix_;
  Values values_;
  double group_unit_;
  std::optional<Values> rope_;
};

// Whether any query reads this position of a request. It is asked only below the request's length.
using IsRead = std::function<bool(Index request, Index position)>;

struct PoolContents {
  std::vector<CacheData> caches;  // One, or K and V.
  IsRead is_read;
  Unused unused;
  bool windowed = false;  // Whether the keys that nobody reads lie behind a window or a chunk.
};

// Writes every page that exists, and the caches' scales. Tokens that nobody reads get poison.
void fill_pools(const Problem& problem, const PoolContents& contents, const Paging& paging,
                const PageMap& map);

}  // namespace kvgate::harness
