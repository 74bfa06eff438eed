#include "harness/operators/kv_append/expectation.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/operators/common/verdicts.hpp"
#include "harness/tensors/cache_view.hpp"
#include "harness/tensors/gaps.hpp"
#include "references/quantise.hpp"

namespace kvgate::harness {
namespace {

struct Side {
  std::string name;
  CacheView cache;
};

std::vector<Side> sides_of(const Problem& problem) {
  std::vector<Side> sides;
  for (const char* cache : {"k_cache", "v_cache", "kv_cache"}) {
    if (problem.find(cache) != nullptr) sides.push_back({cache, cache_view(problem, cache)});
  }
  return sides;
}

std::span<const Index> slots_of(const Problem& problem) {
  const Tensor& slots = problem.tensor("slots");
  return {problem.data<Index>(slots), static_cast<std::size_t>(slots.shape[0])};
}

CacheRow row_of(const CacheView& cache, Index slot, Index head) {
  return {slot / cache.page_size, slot % cache.page_size, head};
}

// Values, RoPE values, then scales.
std::vector<double> stored_numbers(const CacheView& cache, const CacheRow& row) {
  std::vector<double> numbers(cache.dim());
  cache.read_stored(row, std::span(numbers).first(cache.values));
  ref::load_row(Format::bf16, cache.rope_at(row), std::span(numbers).subspan(cache.values));
  for (Index g = 0; g < cache.groups(); ++g) {
    numbers.push_back(ref::load(cache.scale_format, cache.scale_at(row, g)));
  }
  return numbers;
}

struct WrongNumber {
  Index index;  // In the order of stored_numbers.
  ref::Interval expected;
};

// Scales come first, since the values are judged by the scales that the kernel chose.
std::optional<WrongNumber> find_wrong_number(const CacheView& cache, Index head, const Answer& row,
                                             std::span<const double> stored, bool pow2) {
  const std::span<const double> given = row.values;
  const auto scales = stored.subspan(cache.dim());
  const auto group = [&](Index g) {
    return ref::ScaledGroup{given.subspan(g * cache.group, cache.group), cache.format,
                            pow2 ? Format::ue8m0 : cache.scale_format, cache.rule,
                            cache.head_scales[head]};
  };
  for (Index g = 0; g < cache.groups(); ++g) {
    const auto allowed = group(g).scales();
    const bool at_an_end = scales[g] == allowed.low || scales[g] == allowed.high;
    if (pow2 ? !at_an_end : !allowed.holds(scales[g])) return {{cache.dim() + g, allowed}};
  }
  for (Index d = 0; d < cache.dim(); ++d) {
    ref::Interval allowed{given[d], given[d]};
    if (cache.group == 0) {
      const double bound = row.bounds.empty() ? 0 : row.bounds[d];
      allowed = {ref::stored_values(cache.format, given[d] - bound, cache.head_scales[head]).low,
                 ref::stored_values(cache.format, given[d] + bound, cache.head_scales[head]).high};
    } else if (d < cache.values) {
      allowed = group(d / cache.group).stored(given[d], scales[d / cache.group]);
    }
    if (!allowed.holds(stored[d])) return {{d, allowed}};
  }
  return std::nullopt;
}

class Appended {
 public:
  Appended(const Problem& before, const Problem& after, const NewRow& new_row)
      : before_(before),
        after_(after),
        new_row_(new_row),
        old_(sides_of(before)),
        new_(sides_of(after)) {}

  std::optional<Finding> judge_token(Index token) const {
    const Index slot = slots_of(after_)[token];
    for (std::size_t side = 0; slot >= 0 && side < new_.size(); ++side) {
      for (Index head = 0; head < new_[side].cache.heads; ++head) {
        if (auto finding = judge_row(side, token, row_of(new_[side].cache, slot, head))) {
          return finding;
        }
      }
    }
    return std::nullopt;
  }

  // With the new tokens undone, the caches must be as they were.
  std::optional<Finding> find_stray_write() const {
    const Problem undone = after_.with_own_outputs();
    const auto sides = sides_of(undone);
    for (std::size_t side = 0; side < sides.size(); ++side) {
      for (const Index slot : slots_of(after_)) {
        if (slot >= 0) undo(sides[side].cache, old_[side].cache, slot);
      }
    }
    for (const Side& side : old_) {
      const Tensor& tensor = before_.tensor(side.name);
      const Buffer& buffer = before_.buffer_of(tensor);
      const auto at = first_change(buffer, undone.buffer_of(tensor), {0, buffer.bytes});
      if (at) return stray_write(buffer.name, *at, side.cache.page_stride);
    }
    return std::nullopt;
  }

 private:
  std::optional<Finding> judge_row(std::size_t side, Index token, const CacheRow& row) const {
    const auto& [name, cache] = new_[side];
    const Answer given = new_row_(after_, name, token, row.head);
    const auto stored = stored_numbers(cache, row);
    const bool pow2 = after_.uses("pow2_scales");
    const auto wrong = find_wrong_number(cache, row.head, given, stored, pow2);
    if (!wrong) return std::nullopt;
    const auto& [index, allowed] = *wrong;
    const bool is_scale = index >= cache.dim();
    Mismatch mismatch{
        .tensor = name,
        .place = {{"token", token},
                  {"page", row.page},
                  {"offset", row.token},
                  {"head", row.head},
                  {is_scale ? "scale" : "dim", is_scale ? index - cache.dim() : index}},
        .got = stored[index],
        .expected = (allowed.low + allowed.high) / 2,
        .bound = (allowed.high - allowed.low) / 2,
        .untouched =
            digest(0, std::span(stored).subspan(index, 1)) ==
            digest(
                0,
                std::span<const double>(stored_numbers(old_[side].cache, row)).subspan(index, 1))};
    return finding_of(mismatch);
  }

  static void undo(const CacheView& cache, const CacheView& old, Index slot) {
    for (Index head = 0; head < cache.heads; ++head) {
      const CacheRow row = row_of(cache, slot, head);
      RowCodes codes;
      old.read_codes(row, codes);
      cache.write_codes(row, codes);
      std::copy_n(old.rope_at(row), 2 * cache.rope, cache.rope_at(row));
      // A pad byte after the scales is free.
      for (Index g = 0; g < cache.groups() + (cache.padded ? 1 : 0); ++g) {
        std::copy_n(old.scale_at(row, g), ref::bytes_of(cache.scale_format),
                    cache.scale_at(row, g));
      }
    }
  }

  static Finding stray_write(const std::string& buffer, Index at, Index page_stride) {
    return {
        "out_of_bounds_write",
        buffer + " is written outside the listed slots",
        fmt::format("out-of-bounds write: {}, at byte {} of page {}, which is in no listed slot",
                    buffer, at % page_stride, at / page_stride),
        {{"tensor", buffer}, {"page", at / page_stride}, {"byte", at % page_stride}}};
  }

  const Problem& before_;
  const Problem& after_;
  const NewRow& new_row_;
  std::vector<Side> old_;
  std::vector<Side> new_;
};

// The answer is cheap, and follows from the inputs that `judge` is given.
class AppendExpectation final : public Expectation {
 public:
  explicit AppendExpectation(NewRow new_row) : new_row_(std::move(new_row)) {}

  Judgement judge(const Problem& before, const Problem& after) const override {
    const Appended appended(before, after, new_row_);
    if (auto finding = appended.find_stray_write()) return {endless_share, std::move(finding)};
    std::vector<std::optional<Finding>> findings(slots_of(after).size());
#pragma omp parallel for if (findings.size() > 64)
    for (Index token = 0; token < std::ssize(findings); ++token) {
      findings[token] = appended.judge_token(token);
    }
    const ErrorSummary rows =
        summarise(findings, [](const auto& wrong) { return wrong ? endless_share : 0; });
    if (rows.wrong == 0) return {};
    count_rows(*findings[rows.worst], rows.wrong, std::ssize(findings));
    return {rows.share, std::move(findings[rows.worst])};
  }

  // Per token.
  std::vector<std::uint64_t> digests(const Problem& after) const override {
    const auto slots = slots_of(after);
    std::vector<std::uint64_t> hashes(slots.size());
    for (const Side& side : sides_of(after)) {
      for (std::size_t token = 0; token < slots.size(); ++token) {
        for (Index head = 0; slots[token] >= 0 && head < side.cache.heads; ++head) {
          const CacheRow row = row_of(side.cache, slots[token], head);
          hashes[token] = digest(hashes[token], stored_numbers(side.cache, row));
        }
      }
    }
    return hashes;
  }

 private:
  NewRow new_row_;
};

}  // namespace

std::unique_ptr<Expectation> expect_append(const Problem& problem, NewRow new_row) {
  const CacheView cache = sides_of(problem).front().cache;
  std::set<Index> listed;
  for (const Index slot : slots_of(problem)) {
    if (slot >= cache.pages * cache.page_size) {
      throw BadInput("slots: expected a slot below {}, got {}", cache.pages * cache.page_size,
                     slot);
    }
    if (slot >= 0 && !listed.insert(slot).second) throw BadInput("slots: {} is listed twice", slot);
  }
  return std::make_unique<AppendExpectation>(std::move(new_row));
}

}  // namespace kvgate::harness
