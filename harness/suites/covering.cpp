#include "harness/suites/covering.hpp"

#include <algorithm>
#include <numeric>

#include "harness/core/hash.hpp"

namespace kvgate::harness {

RowBuilder::RowBuilder(const Design& design) : design_(design) {
  for (const int levels : design.levels) row_with_.emplace_back(levels);
}

std::uint64_t RowBuilder::draw() { return mix(design_.seed, draws_++); }

void RowBuilder::remember(const Row& row) {
  if (first_.empty()) first_ = row;
  for (std::size_t factor = 0; factor < row.size(); ++factor) {
    auto& known = row_with_[factor][row[factor]];
    if (known.empty()) known = row;
  }
}

std::vector<Row> RowBuilder::stocks(const Row& tuple) const {
  std::vector<Row> rows;
  const auto add = [&](const Row& row) {
    if (!row.empty() && std::ranges::count(rows, row) == 0) rows.push_back(row);
  };
  for (std::size_t factor = 0; factor < tuple.size(); ++factor) {
    if (tuple[factor] != unset) add(row_with_[factor][tuple[factor]]);
  }
  add(first_);
  return rows;
}

std::optional<Row> RowBuilder::graft(const Row& tuple, const Row& stock) const {
  Row row = stock;
  for (std::size_t factor = 0; factor < row.size(); ++factor) {
    if (tuple[factor] != unset) row[factor] = tuple[factor];
  }
  if (allowed(row)) return row;
  for (std::size_t factor = 0; factor < row.size(); ++factor) {
    if (tuple[factor] != unset) continue;
    for (row[factor] = 0; row[factor] < design_.levels[factor]; ++row[factor]) {
      if (row[factor] != stock[factor] && allowed(row)) return row;
    }
    row[factor] = stock[factor];
  }
  return std::nullopt;
}

// Gives each factor outside the tuple, in a random order, the best level that keeps the row good.
Row RowBuilder::climb(const Coverage& coverage, Row tuple, Row row, const RowTest& test) {
  std::vector<std::pair<std::uint64_t, std::size_t>> order;
  for (std::size_t factor = 0; factor < row.size(); ++factor) {
    if (tuple[factor] == unset) order.emplace_back(draw(), factor);
  }
  std::ranges::sort(order);
  for (const auto& [chance, factor] : order) {
    const auto gains = coverage.gains(tuple, factor);
    std::vector<int> levels(gains.size());
    std::iota(levels.begin(), levels.end(), 0);
    std::ranges::sort(levels, {}, [&, key = chance](int level) {
      return std::pair(-gains[level], mix(key, level));
    });
    const int kept = row[factor];
    for (const int level : levels) {
      row[factor] = gains[level] < 0 ? kept : level;
      if (row[factor] == kept || test(row)) break;
    }
    tuple[factor] = row[factor];
  }
  return row;
}

std::vector<Row> RowBuilder::sweep(Coverage& coverage, std::size_t most) {
  std::vector<Row> rows;
  for (std::size_t index = 0; index < coverage.size() && rows.size() < most; ++index) {
    if (!coverage.is_open(index)) continue;
    const Row tuple = coverage.tuple(index);
    std::optional<Row> start;
    if (!coverage.rules_out(tuple)) {
      auto candidates = stocks(tuple);
      if (candidates.empty()) candidates.emplace_back(tuple.size(), 0);
      for (auto stock = candidates.rbegin(); !start && stock != candidates.rend(); ++stock) {
        start = graft(tuple, *stock);
      }
    }
    if (!start) {
      coverage.rule_out(index);
      continue;
    }
    remember(*start);
    Row row = climb(coverage, tuple, *start, design_.valid);
    if (!design_.affordable(row)) {
      row = climb(coverage, tuple, *start, [&](const Row& step) { return allowed(step); });
    }
    coverage.cover(row);
    if (built_.insert(row).second) rows.push_back(std::move(row));
  }
  return rows;
}

std::vector<Row> RowBuilder::cover_open(Coverage& coverage) { return sweep(coverage, SIZE_MAX); }

std::vector<Row> RowBuilder::cover_again(Coverage coverage, std::size_t count) {
  std::vector<Row> rows;
  // A small space may have fewer rows than were asked for.
  for (int fruitless = 0; rows.size() < count && fruitless < 8;) {
    coverage.reopen_covered();
    const auto more = sweep(coverage, count - rows.size());
    rows.insert(rows.end(), more.begin(), more.end());
    fruitless = more.empty() ? fruitless + 1 : 0;
  }
  return rows;
}

std::vector<Row> covering_array(const Design& design) {
  Coverage coverage(design.levels, design.strength);
  RowBuilder builder(design);
  // Each level's plainest row comes first, since the fewest other levels conflict with it.
  const Coverage singles(design.levels, 1);
  for (std::size_t index = 0; index < singles.size(); ++index) {
    const auto row = builder.graft(singles.tuple(index), Row(design.levels.size(), 0));
    if (row) builder.remember(*row);
  }
  auto rows = builder.cover_open(coverage);
  if (rows.size() < design.least_rows) {
    const auto more = builder.cover_again(coverage, design.least_rows - rows.size());
    rows.insert(rows.end(), more.begin(), more.end());
  }
  return rows;
}

std::vector<Row> full_product(const Design& design) {
  std::vector<Row> rows;
  for (Row row(design.levels.size(), 0);;) {
    if (design.valid(row) && design.affordable(row)) rows.push_back(row);
    auto factor = row.size();
    while (factor > 0 && ++row[factor - 1] == design.levels[factor - 1]) row[--factor] = 0;
    if (factor == 0) return rows;
  }
}

}  // namespace kvgate::harness
