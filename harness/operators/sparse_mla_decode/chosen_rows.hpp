// The rows of one pool that each query picks among those up to its own, as an indexer would.
#pragma once

#include <string>
#include <vector>

#include "harness/operators/common/pool_shape.hpp"
#include "harness/tensors/poison.hpp"

namespace kvgate::harness {

struct SparsePool {
  std::string prefix;  // Of its tensors' names.
  Paging paging;       // Its lengths count rows.
  PoolShape shape;
  Index k;
  Index ratio = 1;  // Tokens to a row.
};

class ChosenRows {
 public:
  static constexpr Index hole = -1;
  static constexpr Index tile = 64;

  // The pool must outlive it.
  ChosenRows(const Case& c, const SparsePool& pool);

  // Positions in the request, as many as its count.
  const std::vector<Index>& list(Index request, Index token) const {
    return lists_[request * tokens_ + token];
  }
  bool is_read(Index request, Index position) const { return read_[request][position]; }
  // The lists as slots, and their counts.
  void write(const Problem& problem, const PageMap& map, Unused unused) const;

 private:
  const SparsePool& pool_;
  Index tokens_;
  std::vector<std::vector<Index>> lists_;
  std::vector<std::vector<bool>> read_;
};

}  // namespace kvgate::harness
