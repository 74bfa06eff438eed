// Seeded greedy covering arrays under constraints. They know nothing of cases.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "harness/suites/coverage.hpp"

namespace kvgate::harness {

using RowTest = std::function<bool(const Row&)>;

struct Design {
  std::vector<int> levels;  // How many each factor has. Level 0 should conflict with the least.
  int strength = 2;
  std::size_t least_rows = 0;
  std::uint64_t seed = 0;
  RowTest valid;       // Quick.
  RowTest affordable;  // Slower, and asked only of valid rows.
};

// Builds rows that pass both of a design's tests.
class RowBuilder {
 public:
  explicit RowBuilder(const Design& design);

  // Keeps the first row that has each level, to graft tuples on.
  void remember(const Row& row);
  // The remembered row of each level of the tuple, and then the very first.
  std::vector<Row> stocks(const Row& tuple) const;
  // `stock` with the tuple's levels, and with one more change if it needs it.
  std::optional<Row> graft(const Row& tuple, const Row& stock) const;

  // New rows that cover every open tuple, or rule it out. Each covers as much as it can.
  std::vector<Row> cover_open(Coverage& coverage);
  // Up to `count` new rows that cover everything again, and again, in other combinations.
  std::vector<Row> cover_again(Coverage coverage, std::size_t count);

 private:
  bool allowed(const Row& row) const { return design_.valid(row) && design_.affordable(row); }
  std::vector<Row> sweep(Coverage& coverage, std::size_t most);
  Row climb(const Coverage& coverage, Row tuple, Row row, const RowTest& test);
  std::uint64_t draw();

  const Design& design_;
  std::uint64_t draws_ = 0;
  std::vector<std::vector<Row>> row_with_;  // By factor and level; empty if there is none yet.
  Row first_;
  std::set<Row> built_;
};

// Every allowed tuple of the design's strength is in some row. Earlier rows cover more, so that any
// leading part is a good sample.
std::vector<Row> covering_array(const Design& design);

std::vector<Row> full_product(const Design& design);

}  // namespace kvgate::harness
