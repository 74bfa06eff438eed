#include "harness/suites/group.hpp"

#include <algorithm>
#include <cmath>

#include "harness/cases/operator.hpp"
#include "harness/core/hash.hpp"
#include "harness/suites/repair.hpp"

namespace kvgate::harness {
namespace {

// Turns rows into cases. A search asks for row after similar row, so it sets only what changed.
class CaseCursor {
 public:
  explicit CaseCursor(const Group& group)
      : factors_(group.factors), case_(group.base), row_(factors_.size(), unset) {}

  const Case& at(const Row& row) {
    for (std::size_t factor = 0; factor < row.size(); ++factor) {
      if (row[factor] == row_[factor]) continue;
      for (const auto& [axis, value] : factors_[factor].levels[row[factor]]) {
        if (case_.text(axis) != value) case_ = case_.with(axis, value);
      }
      row_[factor] = row[factor];
    }
    return case_;
  }

  std::vector<Case> at(const std::vector<Row>& rows) {
    std::vector<Case> cases;
    cases.reserve(rows.size());
    for (const auto& row : rows) cases.push_back(at(row));
    return cases;
  }

 private:
  const std::vector<Factor>& factors_;
  Case case_;
  Row row_;
};

Design design_of(const Group& group, CaseCursor& cursor) {
  Design design{.levels = {},
                .strength = group.cover,
                .least_rows = static_cast<std::size_t>(group.least_cases),
                .seed = hash_text(group.base.op().name() + "/" + group.name),
                .valid =
                    [&](const Row& row) {
                      const auto& c = cursor.at(row);
                      return c.why_invalid().empty() && !group.excludes(c);
                    },
                .affordable = [&](const Row& row) { return group.affords(cursor.at(row)); }};
  for (const auto& factor : group.factors) design.levels.push_back(std::ssize(factor.levels));
  return design;
}

}  // namespace

bool Group::excludes(const Case& c) const {
  return std::ranges::any_of(exclusions, [&](const Exclusion& exclusion) {
    return std::ranges::all_of(exclusion, [&](const auto& axis) {
      return std::ranges::count(axis.second, c.text(axis.first)) > 0;
    });
  });
}

bool Group::affords(const Case& c) const {
  if (std::isinf(max_bytes) && std::isinf(max_flops)) return true;
  const auto problem = c.op().lay_out(c, {});
  return static_cast<double>(problem.live_bytes()) <= max_bytes && problem.work.flops <= max_flops;
}

double Group::planned_cases() const {
  std::vector<double> sizes;
  sizes.reserve(factors.size());
  for (const auto& factor : factors) sizes.push_back(static_cast<double>(factor.levels.size()));
  std::ranges::sort(sizes, std::greater());
  if (cover != every_case && std::ssize(sizes) > cover) sizes.resize(cover);
  double product = 1;
  for (const double size : sizes) product *= size;
  return std::max(product, static_cast<double>(least_cases));
}

double Group::planned_tuples() const {
  std::vector<double> of_size(cover + 1);
  of_size[0] = 1;
  for (const auto& factor : factors) {
    for (int size = cover; size > 0; --size) {
      of_size[size] += of_size[size - 1] * static_cast<double>(factor.levels.size());
    }
  }
  return of_size.back();
}

std::vector<Case> Group::expand(const SuiteContext& context) const {
  const double share = context.device == KVGATE_CPU ? cpu_share : 1;
  if (share == 0) return {};
  CaseCursor cursor(*this);
  const Design design = design_of(*this, cursor);
  const auto rows = cover == every_case ? full_product(design) : covering_array(design);
  if (rows.empty() && !may_be_empty) {
    const auto& first = cursor.at(Row(factors.size(), 0));
    const auto why = first.why_invalid();
    throw BadInput("{}: the group has no case. Of its first, {}: {}", place, first.id(),
                   why.empty() ? "it is excluded, or over max_bytes or max_flops" : why);
  }

  const auto quota = static_cast<std::size_t>(std::ceil(share * static_cast<double>(rows.size())));
  std::vector<Row> taken;
  taken.reserve(quota);
  for (std::size_t i = 0; i < quota; ++i) {
    // A covering array leads with its best rows; a product is sampled from end to end.
    taken.push_back(rows[cover == every_case ? i * rows.size() / quota : i]);
  }
  if (context.why_unsupported && cover != every_case) {
    const auto support = [&](const std::vector<Row>& asked) {
      return context.supported(cursor.at(asked));
    };
    auto kept = support(rows);
    const auto lost = static_cast<std::size_t>(std::count(kept.begin(), kept.begin() + quota, 0));
    // A sample need not cover everything: it only gets back as many cases as it lost.
    if (share == 1 || lost > 0) {
      std::fill(kept.begin() + quota, kept.end(), false);
      auto added = repair(design, rows, kept, support);
      if (share < 1) added.resize(std::min(added.size(), lost));
      taken.insert(taken.end(), added.begin(), added.end());
    }
  }
  return cursor.at(taken);
}

}  // namespace kvgate::harness
