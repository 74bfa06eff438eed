#include "harness/operators/topk/expectation.hpp"

#include <algorithm>
#include <unordered_map>

#include "harness/core/hash.hpp"
#include "harness/operators/common/verdicts.hpp"
#include "references/topk.hpp"

namespace kvgate::harness {
namespace {

using std::int32_t;

std::span<const float> scores_of(const Problem& problem, Index row) {
  const Index length = *problem.data<int32_t>(problem.tensor("lengths"), {row});
  return {problem.data<float>(problem.tensor("logits"), {row}),
          static_cast<std::size_t>(std::max<Index>(length, 0))};
}

Index longest_allowed(const Problem& problem) {
  const Index columns = problem.tensor("logits").shape[1];
  if (!problem.uses("page_lookup")) return columns;
  return std::min(columns, problem.tensor("page_table").shape[1] * problem.integer("page_size"));
}

// One row of a kernel's answer.
class Answer {
 public:
  Answer(const Problem& after, Index row)
      : scores(scores_of(after, row)),
        entries(after.data<int32_t>(after.tensor("indices"), {row}),
                after.tensor("indices").shape[1]) {
    if (!after.uses("page_lookup")) return;
    const Tensor& table = after.tensor("page_table");
    const Index rows_per_request = after.tensor("indices").shape[0] / table.shape[0];
    const auto* pages = after.data<int32_t>(table, {row / rows_per_request});
    page_size_ = after.integer("page_size");
    for (Index i = 0; i * page_size_ < std::ssize(scores); ++i) page_numbers_[pages[i]] = i;
  }

  // The position that an entry stands for, if it is one of the row's.
  std::optional<Index> position(Index entry) const {
    Index at = entries[entry];
    if (at >= 0 && page_size_ > 0) {
      const auto page = page_numbers_.find(at / page_size_);
      at = page == page_numbers_.end() ? -1 : page->second * page_size_ + at % page_size_;
    }
    return at >= 0 && at < std::ssize(scores) ? std::optional(at) : std::nullopt;
  }

  std::span<const float> scores;
  std::span<const int32_t> entries;

 private:
  Index page_size_ = 0;
  std::unordered_map<Index, Index> page_numbers_;
};

struct Mistake {
  Index entry;
  std::string cause;
  std::string detail;
};

// Every entry is a position of its own, but the lowest should have given way to the best left out.
Mistake left_out(const Answer& answer, const std::vector<bool>& chosen, Index count) {
  const auto rank = [&](Index position) { return ref::rank_of(answer.scores[position]); };
  Index best = -1;
  for (Index at = 0; at < std::ssize(chosen); ++at) {
    if (!chosen[at] && (best < 0 || rank(at) > rank(best))) best = at;
  }
  Index lowest = 0;
  for (Index entry = 0; entry < count; ++entry) {
    if (rank(*answer.position(entry)) < rank(*answer.position(lowest))) lowest = entry;
  }
  const Index at = *answer.position(lowest);
  return {lowest, rank(at) == 0 ? "a NaN is chosen over a number" : "a higher score is left out",
          fmt::format("its score is {}, and position {} has {}", answer.scores[at], best,
                      answer.scores[best])};
}

std::optional<Mistake> find_mistake(const Answer& answer, const ref::Cut& cut) {
  const auto length = fmt::format("the row's length is {}", answer.scores.size());
  std::vector<bool> chosen(answer.scores.size());
  Index above = 0;
  bool below = false;
  for (Index entry = 0; entry < cut.count; ++entry) {
    const auto at = answer.position(entry);
    if (!at) return Mistake{entry, "an index is no position of its row", length};
    if (chosen[*at]) return Mistake{entry, "a position is chosen twice", length};
    chosen[*at] = true;
    const auto rank = ref::rank_of(answer.scores[*at]);
    above += rank > cut.rank ? 1 : 0;
    below = below || rank < cut.rank;
  }
  for (Index entry = cut.count; entry < std::ssize(answer.entries); ++entry) {
    if (answer.entries[entry] != -1) return Mistake{entry, "a row is not padded with -1", length};
  }
  if (below || above != cut.above) return left_out(answer, chosen, cut.count);
  return std::nullopt;
}

Finding finding_of(const Mistake& mistake, const Problem& before, const Problem& after, Index row) {
  const Index got = *after.data<int32_t>(after.tensor("indices"), {row, mistake.entry});
  // A kernel may well have chosen position 0.
  const bool unwritten = got != 0 && is_untouched(before, after, "indices", {row, mistake.entry});
  Finding finding = unwritten ? Finding{"unwritten_output", "indices is not written"}
                              : Finding{"wrong_value", mistake.cause};
  const auto where = locate(finding, "indices", {{"row", row}, {"entry", mistake.entry}});
  finding.message = fmt::format("{}: {} is {}; {}", unwritten ? "unwritten output" : mistake.cause,
                                where, got, mistake.detail);
  finding.details["got"] = got;
  return finding;
}

class TopkExpectation final : public Expectation {
 public:
  explicit TopkExpectation(const Problem& problem)
      : cuts_(problem.tensor("indices").shape[0]),
        threaded_(problem.tensor("logits").elements() > least_threaded_work) {
    for (Index row = 0; row < std::ssize(cuts_); ++row) {
      const Index length = std::ssize(scores_of(problem, row));
      if (length <= longest_allowed(problem)) continue;
      throw BadInput("lengths: expected at most {} for row {}, got {}", longest_allowed(problem),
                     row, length);
    }
    const Index k = problem.tensor("indices").shape[1];
#pragma omp parallel for schedule(dynamic) if (threaded_)
    for (Index row = 0; row < std::ssize(cuts_); ++row) {
      cuts_[row] = ref::top_k(scores_of(problem, row), k);
    }
  }

  Judgement judge(const Problem& before, const Problem& after) const override {
    std::vector<std::optional<Mistake>> mistakes(cuts_.size());
#pragma omp parallel for schedule(dynamic) if (threaded_)
    for (Index row = 0; row < std::ssize(cuts_); ++row) {
      mistakes[row] = find_mistake(Answer(after, row), cuts_[row]);
    }
    const ErrorSummary rows =
        summarise(mistakes, [](const auto& wrong) { return wrong ? endless_share : 0; });
    if (rows.wrong == 0) return {};
    Finding finding = finding_of(*mistakes[rows.worst], before, after, rows.worst);
    count_rows(finding, rows.wrong, std::ssize(cuts_));
    return {rows.share, std::move(finding)};
  }

  // Per row, of the chosen scores as a multiset.
  std::vector<std::uint64_t> digests(const Problem& after) const override {
    std::vector<std::uint64_t> hashes(cuts_.size());
    for (Index row = 0; row < std::ssize(cuts_); ++row) {
      const Answer answer(after, row);
      for (Index entry = 0; entry < std::ssize(answer.entries); ++entry) {
        const auto at = answer.position(entry);
        hashes[row] += at ? mix(ref::rank_of(answer.scores[*at])) : mix(1, answer.entries[entry]);
      }
    }
    return hashes;
  }

 private:
  std::vector<ref::Cut> cuts_;
  bool threaded_;
};

}  // namespace

std::unique_ptr<Expectation> expect_topk(const Problem& problem) {
  return std::make_unique<TopkExpectation>(problem);
}

}  // namespace kvgate::harness
