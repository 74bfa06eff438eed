#include "harness/operators/attention/expectation.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "harness/cases/arithmetic.hpp"
#include "harness/operators/attention/answers.hpp"
#include "harness/operators/attention/diagnosis.hpp"
#include "harness/operators/common/wrong_places.hpp"
#include "harness/tensors/gaps.hpp"

namespace kvgate::harness {
namespace {

// A longer row takes seconds to diagnose.
constexpr Index most_rechecked_keys = 8192;
constexpr std::size_t most_diagnosed_rows = 3;

// What one row of a kernel's answer comes to.
struct RowVerdict {
  Worst out;
  double lse_share = 0;
  double error = 0;  // Of a wrong row, as a share of its norm.
  ref::GainRow gain;
};

struct Bounded {
  double value;
  double bound;
};

Place place_of(const QueryRow& row) {
  return {{"request", row.request}, {"token", row.token}, {"head", row.head}};
}

class AttentionExpectation final : public Expectation {
 public:
  AttentionExpectation(const AttentionInputs& inputs, ReadInputs read,
                       const Declaration& declaration, double max_flops)
      : read_(read),
        index_(inputs.index()),
        arithmetic_(inputs.arithmetic(declaration)),
        answers_(attention_answers(inputs, arithmetic_, max_flops)),
        lse_unit_(lse_unit(declaration.text("lse_base"))),
        empty_lse_(empty_lse(declaration.text("lse_empty"))),
        compares_lse_(!arithmetic_.shifted_alibi || !inputs.problem().uses("alibi")),
        tests_gain_(inputs.problem().pattern == "normal") {}

  Judgement judge(const Problem& before, const Problem& after) const override {
    const auto verdicts = judge_rows(after);
    const ErrorSummary out = summarise(verdicts, [](const RowVerdict& v) { return v.out.share; });
    const ErrorSummary lse = summarise(verdicts, [](const RowVerdict& v) { return v.lse_share; });
    Judgement judgement{out.share, find_write_in_gaps(before, after, "out")};
    if (!judgement.finding && out.wrong > 0) {
      judgement.finding = agreed_finding(before, after, verdicts, out.worst);
      count_rows(*judgement.finding, out.wrong, index_.rows(), wrong_places(after, verdicts));
    }
    if (tests_gain_) {
      std::vector<ref::GainRow> gains(verdicts.size());
      std::ranges::transform(verdicts, gains.begin(), &RowVerdict::gain);
      judge_gain(judgement, "out", gains);
    }
    judgement.bound_share = std::max(judgement.bound_share, lse.share);
    if (!judgement.finding && lse.wrong > 0) {
      judgement.finding = wrong_lse(before, after, lse.worst);
      count_rows(*judgement.finding, lse.wrong, index_.rows(), wrong_lse_places(verdicts));
    }
    return judgement;
  }

  std::vector<std::uint64_t> digests(const Problem& after) const override {
    const Tensor& out = after.tensor("out");
    const Tensor* lse = lse_of(after);
    std::vector<std::uint64_t> hashes(index_.batch());
#pragma omp parallel for schedule(dynamic) if (out.elements() > least_threaded_work)
    for (Index request = 0; request < index_.batch(); ++request) {
      std::uint64_t hash = 0;
      for (Index i = 0; i < index_.tokens(request) * index_.heads(); ++i) {
        const QueryRow row{request, i / index_.heads(), i % index_.heads()};
        auto values = index_.read(after, out, row);
        if (lse != nullptr) values.push_back(read_lse(after, *lse, row));
        hash = digest(hash, values);
      }
      hashes[request] = hash;
    }
    return hashes;
  }

  std::optional<Answer> answer(const Problem& problem, const std::string& output) const override {
    if (output != "out") return std::nullopt;
    const auto width = static_cast<std::size_t>(problem.tensor(output).shape.back());
    Answer all;
    for (const ref::AttentionRow& row : answers_) {
      for (std::size_t d = 0; d < width; ++d) {
        all.values.push_back(row.out.empty() ? 0 : row.out[d]);
        all.bounds.push_back(row.out.empty() ? ref::infinity : row.bound[d] + slack(problem, row));
      }
    }
    return all;
  }

 private:
  const Tensor* lse_of(const Problem& problem) const {
    return compares_lse_ ? problem.find("lse") : nullptr;
  }

  double read_lse(const Problem& problem, const Tensor& lse, const QueryRow& row) const {
    return ref::load(Format::fp32, index_.data(problem, lse, row));
  }

  // In the kernel's conventions.
  Bounded expected_lse(const ref::AttentionRow& answer) const {
    if (answer.lse == -ref::infinity) return {empty_lse_, 0};
    return {answer.lse / lse_unit_, answer.lse_bound / lse_unit_};
  }

  // What the problem's splits add to each bound of a row.
  static double slack(const Problem& problem, const ref::AttentionRow& answer) {
    const Index forced = problem.uses("splits") ? problem.integer("splits") : ref::most_splits;
    return answer.bound_per_split * static_cast<double>(std::min(forced, answer.keys));
  }

  std::vector<RowVerdict> judge_rows(const Problem& after) const {
    const Tensor& out = after.tensor("out");
    const Tensor* lse = lse_of(after);
    std::vector<RowVerdict> verdicts(index_.rows());
#pragma omp parallel for if (out.elements() > least_threaded_work)
    for (Index number = 0; number < index_.rows(); ++number) {
      const QueryRow row = index_.row(number);
      const ref::AttentionRow& answer = answers_[number];
      const auto got = index_.read(after, out, row);
      RowVerdict& verdict = verdicts[number];
      if (answer.out.empty()) {
        verdict.out = first_not_finite(got);
        continue;
      }
      verdict.out = worst_of(got, answer.out, answer.bound, slack(after, answer));
      if (verdict.out.share > 1) {
        verdict.error = distance(got, answer.out) / std::sqrt(dot(answer.out, answer.out));
      }
      if (tests_gain_ && answer.diffuse) verdict.gain = ref::gain_row(got, answer.out, answer.tilt);
      if (lse == nullptr) continue;
      const Bounded expected = expected_lse(answer);
      verdict.lse_share = bound_share(read_lse(after, *lse, row), expected.value, expected.bound);
    }
    return verdicts;
  }

  bool untouched(const Problem& before, const Problem& after, const std::string& name,
                 const QueryRow& row, Index column) const {
    const Index bytes = element_bytes(before.tensor(name).dtype);
    return std::memcmp(index_.data(before, before.tensor(name), row) + column * bytes,
                       index_.data(after, after.tensor(name), row) + column * bytes, bytes) == 0;
  }

  WrongPlaces places(Index dim) const {
    Index tokens = 0;
    for (Index request = 0; request < index_.batch(); ++request) {
      tokens = std::max(tokens, index_.tokens(request));
    }
    return WrongPlaces(
        {{"request", index_.batch()}, {"token", tokens}, {"head", index_.heads()}, {"dim", dim}});
  }

  std::string wrong_places(const Problem& after, const std::vector<RowVerdict>& verdicts) const {
    const Tensor& out = after.tensor("out");
    WrongPlaces wrong = places(out.shape.back());
    for (Index number = 0; number < index_.rows(); ++number) {
      if (verdicts[number].out.share <= 1) continue;
      const QueryRow row = index_.row(number);
      const ref::AttentionRow& answer = answers_[number];
      const auto got = index_.read(after, out, row);
      const double more = slack(after, answer);
      for (Index d = 0; d < std::ssize(got); ++d) {
        if (answer.out.empty() ? !std::isfinite(got[d])
                               : bound_share(got[d], answer.out[d], answer.bound[d] + more) > 1) {
          wrong.add({row.request, row.token, row.head, d});
        }
      }
    }
    return wrong.describe();
  }

  std::string wrong_lse_places(const std::vector<RowVerdict>& verdicts) const {
    WrongPlaces wrong = places(1);
    for (Index number = 0; number < index_.rows(); ++number) {
      const QueryRow row = index_.row(number);
      if (verdicts[number].lse_share > 1) wrong.add({row.request, row.token, row.head, 0});
    }
    return wrong.describe();
  }

  Finding wrong_out(const Problem& before, const Problem& after, Index number, Index column,
                    bool explain) const {
    const QueryRow row = index_.row(number);
    const ref::AttentionRow& answer = answers_[number];
    const auto got = index_.read(after, after.tensor("out"), row);
    Mismatch mismatch{.tensor = "out",
                      .place = place_of(row),
                      .got = got[column],
                      .untouched = untouched(before, after, "out", row, column)};
    mismatch.place.emplace_back("dim", column);
    if (answer.out.empty()) return finding_of(mismatch);
    mismatch.expected = answer.out[column];
    mismatch.bound = answer.bound[column] + slack(after, answer);
    if (!explain || (mismatch.unwritten() && answer.keys > 0)) return finding_of(mismatch);
    const auto shared = [&](double factor) { return rows_share_factor(after, factor); };
    return finding_of(
        mismatch, explain_out({*read_(before), arithmetic_, row, answer, got, shared}, answers_));
  }

  // Whether nearly all the rows that this factor on the scale would move have moved its way.
  bool rows_share_factor(const Problem& after, double factor) const {
    Index moved = 0;
    Index sensitive = 0;
    for (Index number = 0; number < index_.rows(); ++number) {
      const ref::AttentionRow& answer = answers_[number];
      if (answer.out.empty()) continue;
      const auto got = index_.read(after, after.tensor("out"), index_.row(number));
      const double tilt = std::sqrt(dot(answer.tilt, answer.tilt));
      const double noise = std::sqrt(dot(answer.bound, answer.bound));
      const double expected = tilt * std::abs(std::log(factor));
      if (4 * expected <= noise) continue;
      const double along = (dot(got, answer.tilt) - dot(answer.out, answer.tilt)) / tilt;
      ++sensitive;
      moved += (factor > 1 ? along : -along) > expected / 8 ? 1 : 0;
    }
    return 5 * moved >= 4 * sensitive;
  }

  // One row can match a mistake by chance, so a second wrong row, if there is one, must agree.
  Finding agreed_finding(const Problem& before, const Problem& after,
                         const std::vector<RowVerdict>& verdicts, Index worst) const {
    const auto describe = [&](Index number, bool explain) {
      return wrong_out(before, after, number, verdicts[number].out.index, explain);
    };
    if (verdicts[worst].out.share == endless_share) return describe(worst, true);
    // A mistake shows best where the error stands furthest above the rounding.
    std::vector<Index> rows(verdicts.size());
    std::iota(rows.begin(), rows.end(), 0);
    std::erase_if(rows, [&](Index number) { return verdicts[number].out.share <= 1; });
    std::ranges::sort(rows, {}, [&](Index row) { return std::pair(-verdicts[row].error, row); });
    if (rows.size() == 1 || answers_[rows[0]].keys > most_rechecked_keys) {
      return describe(rows[0], true);
    }
    std::vector<Finding> findings;
    for (const Index number : std::span(rows).first(std::min(rows.size(), most_diagnosed_rows))) {
      Finding next = describe(number, true);
      const auto same = std::ranges::find(findings, next.cause, &Finding::cause);
      if (same != findings.end() && next.details.contains("explanation")) return *same;
      findings.push_back(std::move(next));
    }
    return describe(worst, false);
  }

  Finding wrong_lse(const Problem& before, const Problem& after, Index number) const {
    const QueryRow row = index_.row(number);
    const Tensor& lse = after.tensor("lse");
    const Bounded expected = expected_lse(answers_[number]);
    const Mismatch mismatch{
        "lse",          place_of(row),  read_lse(after, lse, row),
        expected.value, expected.bound, untouched(before, after, "lse", row, 0)};
    if (mismatch.unwritten()) return finding_of(mismatch);
    Lses lses{.unit = lse_unit_};
    for (Index i = 0; i < index_.rows(); ++i) {
      lses.bound = std::max(lses.bound, answers_[i].lse_bound);
      lses.got.push_back(lse_unit_ * read_lse(after, lse, index_.row(i)));
      lses.expected.push_back(
          answers_[i].out.empty() ? std::nan("") : lse_unit_ * expected_lse(answers_[i]).value);
    }
    return finding_of(mismatch,
                      explain_lse({*read_(before), arithmetic_, row, answers_[number]}, lses));
  }

  ReadInputs read_;
  QueryIndex index_;
  ref::Arithmetic arithmetic_;
  std::vector<ref::AttentionRow> answers_;
  double lse_unit_;
  double empty_lse_;
  bool compares_lse_;
  bool tests_gain_;
};

}  // namespace

std::unique_ptr<Expectation> expect_attention(const Problem& problem, ReadInputs read,
                                              const Declaration& declaration, double max_flops) {
  return std::make_unique<AttentionExpectation>(*read(problem), read, declaration, max_flops);
}

}  // namespace kvgate::harness
