#include "harness/operators/token_filter/expectation.hpp"

#include <algorithm>
#include <cmath>

#include "harness/core/error.hpp"
#include "harness/operators/common/verdicts.hpp"
#include "references/inexact.hpp"
#include "references/sampling.hpp"

namespace kvgate::harness {
namespace {

template <class Number>
std::optional<Number> row_setting(const Problem& problem, const char* name, Index row, double least,
                                  double most) {
  if (!problem.uses(name)) return {};
  const Number value = *problem.data<Number>(problem.tensor(name), {row});
  if (value >= least && value <= most) return value;
  throw BadInput("{}: expected {} to {} for request {}, got {}", name, least, most, row, value);
}

Judgement wrong_choice(const std::string& cause, Index request, const std::string& detail) {
  return {endless_share,
          Finding{"wrong_value",
                  cause,
                  fmt::format("wrong value: {}: out at request {}, {}", cause, request, detail),
                  {{"tensor", "out"}, {"request", request}}}};
}

class FilterExpectation final : public Expectation {
 public:
  FilterExpectation(const Problem& problem, const Declaration& declaration)
      : logits_(!problem.uses("probabilities")) {
    const auto& ties = declaration.text("ties");
    ties_ = ties == "all" ? ref::Ties::all : ties == "first" ? ref::Ties::first : ref::Ties::any;
    const Tensor& scores = problem.tensor("scores");
    for (Index row = 0; row < scores.shape[0]; ++row) {
      const auto values = read_row(problem, scores, {row});
      const double least = logits_ ? -HUGE_VAL : 0;
      if (!std::ranges::all_of(values, [&](double x) { return x >= least && x < HUGE_VAL; }))
        throw BadInput("scores: request {} has a NaN, +inf or a negative probability", row);
      const auto vocabulary = static_cast<double>(scores.shape[1]);
      kept_.push_back(ref::filter_tokens(
          values, {.logits = logits_,
                   .top_k = row_setting<std::int32_t>(problem, "top_k", row, 1, vocabulary),
                   .top_p = row_setting<float>(problem, "top_p", row, 0, 1),
                   .min_p = row_setting<float>(problem, "min_p", row, 0, 1),
                   .ties = ties_,
                   .whole_mass = declaration.text("top_p_mass") == "whole"}));
      if (kept_.back().order.empty()) throw BadInput("scores: request {} allows no token", row);
    }
  }

  Judgement judge(const Problem& before, const Problem& after) const override {
    Judgement all;
    Index wrong = 0;
    for (Index row = 0; row < std::ssize(kept_); ++row) {
      const Judgement own = judge_row(before, after, row);
      all.bound_share = std::max(all.bound_share, own.bound_share);
      if (own.finding && wrong++ == 0) all.finding = own.finding;
    }
    if (all.finding) count_rows(*all.finding, wrong, std::ssize(kept_));
    return all;
  }

  std::vector<std::uint64_t> digests(const Problem& after) const override {
    std::vector<std::uint64_t> hashes(kept_.size());
    for (Index row = 0; row < std::ssize(hashes); ++row)
      hashes[row] = digest(0, read_row(after, after.tensor("out"), {row}));
    return hashes;
  }

 private:
  double dropped() const { return logits_ ? -HUGE_VAL : 0; }

  Judgement judge_row(const Problem& before, const Problem& after, Index row) const {
    const auto scores = read_row(before, before.tensor("scores"), {row});
    const auto got = read_row(after, after.tensor("out"), {row});
    double total = 0;
    for (const Index token : kept_[row].order) total += got[token] != dropped() ? scores[token] : 0;

    std::vector<double> expected(got.size(), dropped());
    std::vector<double> bounds(got.size());
    const double error = ref::mass_error(std::ssize(got));
    for (const Index token : kept_[row].order) {
      if (got[token] == dropped()) continue;
      expected[token] = logits_ ? scores[token] : scores[token] / total;
      if (!logits_) bounds[token] = error * expected[token] + ref::fp32_least;
    }
    const auto [share, token] = worst_of(got, expected, bounds);
    if (share > 1) {
      return {share, finding_of({"out",
                                 {{"request", row}, {"token", token}},
                                 got[token],
                                 expected[token],
                                 bounds[token],
                                 is_untouched(before, after, "out", {row, token})})};
    }
    return judge_choice(scores, got, row).value_or(Judgement{share});
  }

  std::optional<Judgement> judge_choice(const std::vector<double>& scores,
                                        const std::vector<double>& got, Index row) const {
    const auto& [order, least, most] = kept_[row];
    const auto is_kept = [&](Index token) { return got[token] != dropped(); };
    const auto gap = std::ranges::find_if_not(order, is_kept);
    const auto last = std::find_if(order.rbegin(), order.rend(), is_kept);
    if (gap != order.end() && last != order.rend()) {
      const auto pair = fmt::format("token {} is kept and token {} is not", *last, *gap);
      if (scores[*last] < scores[*gap])
        return wrong_choice("a lower score is preferred", row, pair);
      const bool tied = scores[*last] == scores[*gap];
      if (tied && ties_ == ref::Ties::all)
        return wrong_choice("a tie is cut, against the declaration ties=all", row, pair);
      if (tied && ties_ == ref::Ties::first && *last > *gap)
        return wrong_choice("a later index wins, against the declaration ties=first", row, pair);
    }
    const Index count = std::ranges::count_if(order, is_kept);
    if (count >= least && count <= most) return {};
    const auto wanted = least == most ? std::to_string(most) : fmt::format("{} to {}", least, most);
    return wrong_choice(count < least ? "too few tokens are kept" : "too many tokens are kept", row,
                        fmt::format("has {}, expected {}", count, wanted));
  }

  bool logits_;
  ref::Ties ties_;
  std::vector<ref::KeptTokens> kept_;
};

}  // namespace

std::unique_ptr<Expectation> expect_filtered(const Problem& problem,
                                             const Declaration& declaration) {
  return std::make_unique<FilterExpectation>(problem, declaration);
}

}  // namespace kvgate::harness
