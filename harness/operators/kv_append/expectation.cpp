#include "harness/operators/kv_append/expectation.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "harness/operators/common/verdicts.hpp"
#include "harness/tensors/cache_view.hpp"
#include "harness/tensors/gaps.hpp"
#include "references/quantise.hpp"

namespace kvgate::harness {
namespace {

// A cache, and the tensor of new tokens that goes into it.
struct Side {
  const Tensor& tokens;
  std::string name;
  CacheView cache;
};

std::vector<Side> sides_of(const Problem& problem) {
  std::vector<Side> sides;
  for (const std::string name : {"k", "v", "kv"}) {
    const Tensor* tokens = problem.find(name);
    if (tokens == nullptr) continue;
    const std::string cache = name + "_cache";
    sides.push_back({*tokens, cache, cache_view(problem, cache)});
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

// Calls visit(bytes, format) on each stored number of a row: values, RoPE values, then scales.
template <class Visit>
void for_each_number(const CacheView& cache, const CacheRow& row, Visit visit) {
  for (Index d = 0; d < cache.values; ++d) visit(cache.value_at(row, d), cache.format);
  for (Index d = 0; d < cache.rope; ++d) visit(cache.rope_at(row) + 2 * d, Format::bf16);
  for (Index g = 0; g < cache.groups(); ++g) visit(cache.scale_at(row, g), cache.scale_format);
}

std::vector<double> stored_numbers(const CacheView& cache, const CacheRow& row) {
  std::vector<double> numbers;
  for_each_number(cache, row, [&](const std::byte* at, Format format) {
    numbers.push_back(ref::load(format, at));
  });
  return numbers;
}

struct WrongNumber {
  Index index;  // In the order of for_each_number.
  ref::Interval expected;
};

// Scales come first, since the values are judged by the scales that the kernel chose.
std::optional<WrongNumber> find_wrong_number(const CacheView& cache, Index head,
                                             std::span<const double> given,
                                             std::span<const double> stored, bool pow2) {
  const auto scales = stored.subspan(cache.dim());
  for (Index g = 0; g < cache.groups(); ++g) {
    const auto allowed =
        ref::group_scales(cache.format, given.subspan(g * cache.group, cache.group), pow2);
    const bool at_an_end = scales[g] == allowed.low || scales[g] == allowed.high;
    if (pow2 ? !at_an_end : !allowed.holds(scales[g])) return {{cache.dim() + g, allowed}};
  }
  for (Index d = 0; d < cache.dim(); ++d) {
    ref::Interval allowed{given[d], given[d]};
    if (d < cache.values) {
      const double scale = cache.group > 0 ? scales[d / cache.group] : cache.head_scales[head];
      allowed = ref::stored_values(cache.format, given[d], scale);
    }
    if (!allowed.holds(stored[d])) return {{d, allowed}};
  }
  return std::nullopt;
}

class Appended {
 public:
  Appended(const Problem& before, const Problem& after)
      : before_(before), after_(after), old_(sides_of(before)), new_(sides_of(after)) {}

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
    const auto& [tokens, name, cache] = new_[side];
    const auto given = read_row(after_, tokens, {token, row.head});
    const auto stored = stored_numbers(cache, row);
    const bool pow2 = after_.uses("pow2_scales") || cache.scale_format == Format::ue8m0;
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
    const auto restore = [&](std::byte* at, Format format) {
      std::memcpy(at, old.buffer.data() + (at - cache.buffer.data()), ref::bytes_of(format));
    };
    for (Index head = 0; head < cache.heads; ++head) {
      for_each_number(cache, row_of(cache, slot, head), restore);
    }
    // The pad byte is free.
    if (cache.scale_format == Format::ue8m0) {
      restore(cache.scale_at(row_of(cache, slot, 0), cache.groups()), Format::ue8m0);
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
  std::vector<Side> old_;
  std::vector<Side> new_;
};

// The answer is cheap, and follows from the inputs that `judge` is given.
class AppendExpectation final : public Expectation {
 public:
  Judgement judge(const Problem& before, const Problem& after) const override {
    const Appended appended(before, after);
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
};

}  // namespace

std::unique_ptr<Expectation> expect_append(const Problem& problem) {
  const CacheView cache = sides_of(problem).front().cache;
  std::set<Index> listed;
  for (const Index slot : slots_of(problem)) {
    if (slot >= cache.pages * cache.page_size) {
      throw BadInput("slots: expected a slot below {}, got {}", cache.pages * cache.page_size,
                     slot);
    }
    if (slot >= 0 && !listed.insert(slot).second) throw BadInput("slots: {} is listed twice", slot);
  }
  return std::make_unique<AppendExpectation>();
}

}  // namespace kvgate::harness
