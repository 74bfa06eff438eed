#include "harness/suites/repair.hpp"

#include <algorithm>
#include <map>

#include "harness/core/hash.hpp"

namespace kvgate::harness {
namespace {

class Repair {
 public:
  Repair(const Design& design, const RowSupport& support)
      : design_(design),
        support_(support),
        builder_(design),
        coverage_(design.levels, design.strength) {}

  std::vector<Row> run(const std::vector<Row>& rows, const std::vector<bool>& kept) {
    std::vector<Row> supported;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (!kept[i]) continue;
      supported.push_back(rows[i]);
      coverage_.cover(rows[i]);
      taken_.insert(rows[i]);
    }
    if (!find_levels(supported)) return {};

    // Most of what is open falls to a few dense rows. What they leave is asked tuple by tuple.
    take(plan_open());
    const auto witnesses = probe(coverage_);
    for (std::size_t index = 0; index < coverage_.size(); ++index) {
      if (coverage_.is_open(index) && !witnesses.contains(index)) coverage_.rule_out(index);
    }
    take(plan_open());
    for (const auto& [index, row] : witnesses) {
      if (coverage_.is_open(index)) take_supported(row);
    }

    for (int round = 0; round < 4 && taken_.size() < design_.least_rows; ++round) {
      take(builder_.cover_again(coverage_, design_.least_rows - taken_.size()));
    }
    return added_;
  }

 private:
  std::vector<Row> only_supported(const std::vector<Row>& rows) const {
    std::vector<Row> supported;
    const auto answers = rows.empty() ? std::vector<bool>() : support_(rows);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (answers[i]) supported.push_back(rows[i]);
    }
    return supported;
  }

  // Allowed rows with ever more levels other than 0: a narrow kernel supports one of the first.
  std::vector<Row> plain_rows() const {
    constexpr std::size_t drawn = 192;
    const Coverage singles(design_.levels, 1);
    std::vector<Row> rows;
    for (std::size_t index = 0; index < singles.size() + drawn; ++index) {
      Row tuple = singles.tuple(index < singles.size() ? index : 0);
      for (std::size_t factor = 0; index >= singles.size() && factor < tuple.size(); ++factor) {
        const auto bits = mix(design_.seed + index, factor);
        if (bits % 4 == 0) tuple[factor] = static_cast<int>(bits / 4 % design_.levels[factor]);
      }
      std::ranges::replace(tuple, unset, 0);
      if (design_.valid(tuple) && design_.affordable(tuple)) rows.push_back(tuple);
    }
    return rows;
  }

  // Rules out the levels that no supported row has. False if the kernel supports nothing here.
  bool find_levels(const std::vector<Row>& supported) {
    auto rows = only_supported(plain_rows());
    rows.insert(rows.end(), supported.begin(), supported.end());
    if (rows.empty()) return false;
    Coverage singles(design_.levels, 1);
    while (!rows.empty()) {
      for (const auto& row : rows) {
        builder_.remember(row);
        singles.cover(row);
      }
      const auto witnesses = probe(singles);
      rows.clear();
      for (const auto& witness : witnesses) rows.push_back(witness.second);
    }
    // A level has the same number in both books.
    for (std::size_t index = 0; index < singles.size(); ++index) {
      if (singles.is_open(index)) coverage_.rule_out(index);
    }
    return true;
  }

  // For those open tuples that have one, a supported row.
  std::map<std::size_t, Row> probe(const Coverage& coverage) const {
    std::vector<std::size_t> indices;
    std::vector<Row> rows;
    for (std::size_t index = 0; index < coverage.size(); ++index) {
      if (!coverage.is_open(index)) continue;
      const Row tuple = coverage.tuple(index);
      if (coverage.rules_out(tuple)) continue;
      for (const auto& stock : builder_.stocks(tuple)) {
        if (auto row = builder_.graft(tuple, stock)) {
          indices.push_back(index);
          rows.push_back(std::move(*row));
        }
      }
    }
    const auto supported = only_supported(rows);
    const std::set<Row> good(supported.begin(), supported.end());
    std::map<std::size_t, Row> witnesses;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (good.contains(rows[i])) witnesses.emplace(indices[i], rows[i]);
    }
    return witnesses;
  }

  // Rows that would cover all that is open, were they supported.
  std::vector<Row> plan_open() {
    Coverage hoped = coverage_;
    return builder_.cover_open(hoped);
  }

  void take(const std::vector<Row>& rows) {
    for (const auto& row : only_supported(rows)) take_supported(row);
  }

  void take_supported(const Row& row) {
    coverage_.cover(row);
    if (taken_.insert(row).second) added_.push_back(row);
  }

  const Design& design_;
  const RowSupport& support_;
  RowBuilder builder_;  // Remembers supported rows first, so its stocks are supported.
  Coverage coverage_;   // By supported rows.
  std::set<Row> taken_;
  std::vector<Row> added_;
};

}  // namespace

std::vector<Row> repair(const Design& design, const std::vector<Row>& rows,
                        const std::vector<bool>& kept, const RowSupport& support) {
  if (std::ranges::count(kept, false) == 0) return {};
  return Repair(design, support).run(rows, kept);
}

}  // namespace kvgate::harness
