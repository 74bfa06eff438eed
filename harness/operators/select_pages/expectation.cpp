#include "harness/operators/select_pages/expectation.hpp"

#include <algorithm>
#include <bit>

#include "harness/cases/arithmetic.hpp"
#include "harness/core/hash.hpp"
#include "harness/operators/common/page_table.hpp"
#include "harness/operators/common/verdicts.hpp"
#include "references/page_scores.hpp"

namespace kvgate::harness {
namespace {

using Scores = std::vector<ref::Interval>;
constexpr double forced = std::numeric_limits<double>::infinity();

struct Mistake {
  Index entry;
  std::string cause;
  std::string detail;
};

std::optional<Mistake> find_mistake(std::span<const std::int32_t> entries, const Scores& scores) {
  const Index pages = std::ssize(scores);
  const Index count = std::min(std::ssize(entries), pages);
  const auto seen = fmt::format("the query sees {} pages", pages);
  std::vector<bool> chosen(pages);
  Index lowest = 0;
  for (Index entry = 0; entry < count; ++entry) {
    const Index page = entries[entry];
    if (page < 0 || page >= pages) return Mistake{entry, "an entry is no page of its query", seen};
    if (chosen[page]) return Mistake{entry, "a page is chosen twice", seen};
    chosen[page] = true;
    if (scores[page].high < scores[entries[lowest]].high) lowest = entry;
  }
  for (Index entry = count; entry < std::ssize(entries); ++entry) {
    if (entries[entry] != -1) return Mistake{entry, "a list is not padded with -1", seen};
  }
  Index best = -1;
  for (Index page = 0; page < pages; ++page) {
    if (!chosen[page] && (best < 0 || scores[page].low > scores[best].low)) best = page;
  }
  if (best < 0 || scores[best].low <= scores[entries[lowest]].high) return std::nullopt;
  if (scores[best].low == forced) {
    return Mistake{lowest, "a page that is always chosen is left out",
                   fmt::format("it is page {}", best)};
  }
  return Mistake{lowest, "a higher score is left out",
                 fmt::format("its score is at most {:.6g}, and page {} has at least {:.6g}",
                             scores[entries[lowest]].high, best, scores[best].low)};
}

class PagesExpectation final : public Expectation {
 public:
  PagesExpectation(const Problem& problem, const Declaration& declaration)
      : tokens_(problem.tensor("q").shape[1]), heads_(problem.tensor("q").shape[2]) {
    const Tensor& q = problem.tensor("q");
    const CacheView cache = cache_view(problem, "kv_cache");
    const PageTable table(problem, cache);
    const auto arithmetic = arithmetic_of(declaration, Format::bf16, Format::bf16);
    const Index first_pages = problem.integer("first_pages");
    const Index last_pages = problem.integer("last_pages");
    scores_.resize(table.batch() * tokens_ * heads_);
#pragma omp parallel for schedule(dynamic) if (cache.pages * cache.page_bytes > least_threaded_work)
    for (Index row = 0; row < table.batch() * tokens_; ++row) {
      const Index request = row / tokens_;
      ref::PageScoring scoring{
          .q = std::vector<double>(heads_ * q.shape[3]),
          .heads = heads_,
          .keys = std::max<Index>(table.length(request) - (tokens_ - 1 - row % tokens_), 0),
          .page_size = cache.page_size,
          .load_key = [&](Index key,
                          std::span<double> to) { cache.read(table.row(request, key), to); },
          .exact = problem.pattern == "exact"};
      ref::load_row(Format::bf16, problem.data(q, {request, row % tokens_}), scoring.q);
      Index list = row * heads_;
      for (Scores& scores : ref::page_scores(scoring, arithmetic)) {
        const Index pages = std::ssize(scores);
        std::fill_n(scores.begin(), std::min(first_pages, pages), ref::Interval{forced, forced});
        std::fill_n(scores.rbegin(), std::min(last_pages, pages), ref::Interval{forced, forced});
        scores_[list++] = std::move(scores);
      }
    }
  }

  Judgement judge(const Problem& before, const Problem& after) const override {
    std::vector<std::optional<Mistake>> mistakes(scores_.size());
    for (Index list = 0; list < std::ssize(scores_); ++list) {
      mistakes[list] = find_mistake(entries(after, list), scores_[list]);
    }
    const ErrorSummary lists =
        summarise(mistakes, [](const auto& wrong) { return wrong ? endless_share : 0; });
    if (lists.wrong == 0) return {};
    Finding finding = finding_of(*mistakes[lists.worst], before, after, lists.worst);
    count_rows(finding, lists.wrong, std::ssize(scores_));
    return {lists.share, std::move(finding)};
  }

  // Of the chosen scores as a multiset.
  std::vector<std::uint64_t> digests(const Problem& after) const override {
    std::vector<std::uint64_t> hashes(std::ssize(scores_) / (tokens_ * heads_));
    for (Index list = 0; list < std::ssize(scores_); ++list) {
      for (const Index page : entries(after, list)) {
        const bool seen = page >= 0 && page < std::ssize(scores_[list]);
        hashes[list / (tokens_ * heads_)] +=
            seen ? mix(std::bit_cast<std::uint64_t>(scores_[list][page].high + 0.0)) : mix(1, page);
      }
    }
    return hashes;
  }

 private:
  // Lists are numbered by request, then token, then head.
  std::span<const std::int32_t> entries(const Problem& problem, Index list) const {
    const Tensor& lists = problem.tensor("selected_pages");
    return {problem.data<std::int32_t>(lists, {list % heads_, list / heads_}),
            static_cast<std::size_t>(lists.shape[2])};
  }

  Finding finding_of(const Mistake& mistake, const Problem& before, const Problem& after,
                     Index list) const {
    const Index got = entries(after, list)[mistake.entry];
    // A kernel may well have chosen page 0.
    const bool unwritten = got != 0 && got == entries(before, list)[mistake.entry];
    Finding finding = unwritten ? Finding{"unwritten_output", "selected_pages is not written"}
                                : Finding{"wrong_value", mistake.cause};
    const auto where = locate(finding, "selected_pages",
                              {{"request", list / heads_ / tokens_},
                               {"token", list / heads_ % tokens_},
                               {"head", list % heads_},
                               {"entry", mistake.entry}});
    finding.message =
        fmt::format("{}: {} is {}; {}", unwritten ? "unwritten output" : mistake.cause, where, got,
                    mistake.detail);
    finding.details["got"] = got;
    return finding;
  }

  Index tokens_;
  Index heads_;
  std::vector<Scores> scores_;
};

}  // namespace

std::unique_ptr<Expectation> expect_selected_pages(const Problem& problem,
                                                   const Declaration& declaration) {
  return std::make_unique<PagesExpectation>(problem, declaration);
}

}  // namespace kvgate::harness
