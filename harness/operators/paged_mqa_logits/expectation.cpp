#include "harness/operators/paged_mqa_logits/expectation.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "harness/cases/arithmetic.hpp"
#include "harness/operators/common/wrong_places.hpp"
#include "harness/operators/paged_mqa_logits/diagnosis.hpp"
#include "harness/tensors/gaps.hpp"

namespace kvgate::harness {
namespace {

constexpr Index run_keys = 256;
constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

struct RunVerdict {
  Worst worst;
  ref::GainRow gain;
};

std::vector<double> read_logits(const Problem& problem, Index row, Index first, Index count) {
  const Tensor& logits = problem.tensor("logits");
  std::vector<double> values(count);
  ref::load_row(format_of(logits.dtype), problem.data(logits, {row, first}), values);
  return values;
}

class LogitsExpectation final : public Expectation {
 public:
  LogitsExpectation(const Problem& problem, const Declaration& declaration, double max_flops)
      : arithmetic_(
            arithmetic_of(declaration, format_of(problem.tensor("logits").dtype), Format::e4m3)),
        tokens_(problem.tensor("q").shape[1]),
        tail_(declaration.text("logits_tail")),
        overhang_(declaration.integer("overhang")),
        tests_gain_(problem.pattern == "normal") {
    const LogitsInputs inputs(problem);
    for (Index row = 0; row < inputs.rows(); ++row) {
      const Index length = lengths_.emplace_back(inputs.length(row));
      for (Index first = 0; first < length; first += run_keys) {
        runs_.push_back({row, first, std::min(run_keys, length - first)});
      }
    }
    const Shape& q = problem.tensor("q").shape;
    const double flops =
        4.0 * static_cast<double>(std::ssize(runs_) * run_keys) * (q[2] * inputs.cache().values);
    const Index step = std::ceil(std::clamp(flops / std::max(max_flops, 1.0), 1.0, 1e9));
    compute(inputs, step);
  }

  Judgement judge(const Problem& before, const Problem& after) const override {
    const auto verdicts = judge_runs(after);
    const ErrorSummary runs =
        summarise(verdicts, [](const RunVerdict& v) { return v.worst.share; });
    Judgement judgement{runs.share, find_write_in_gaps(before, after, "logits")};
    for (Index row = 0; row < std::ssize(lengths_) && !judgement.finding; ++row) {
      judgement.finding = judge_tail(before, after, row);
    }
    if (!judgement.finding && runs.wrong > 0) {
      judgement.finding =
          wrong_logit(before, after, runs_[runs.worst], verdicts[runs.worst].worst.index);
      add_wrong_rows(*judgement.finding, verdicts);
    }
    if (tests_gain_) {
      std::vector<ref::GainRow> gains(verdicts.size());
      std::ranges::transform(verdicts, gains.begin(), &RunVerdict::gain);
      judge_gain(judgement, "logits", gains);
    }
    return judgement;
  }

  std::vector<std::uint64_t> digests(const Problem& after) const override {
    const Tensor* ids = after.find("request_ids");
    const auto request_of = [&](Index row) -> Index {
      return ids != nullptr ? *after.data<std::int32_t>(*ids, {row}) : row / tokens_;
    };
    std::vector<std::uint64_t> hashes(request_of(std::ssize(lengths_) - 1) + 1);
    for (const LogitsRun& run : runs_) {
      auto& hash = hashes[request_of(run.row)];
      hash = digest(hash, read_logits(after, run.row, run.first, run.count));
    }
    return hashes;
  }

 private:
  // Of every `step`th run, and of each row's first and last.
  void compute(const LogitsInputs& inputs, Index step) {
#pragma omp parallel for schedule(dynamic) if (runs_.size() > 2)
    for (Index i = 0; i < std::ssize(runs_); ++i) {
      LogitsRun& run = runs_[i];
      const bool at_end = run.first == 0 || run.first + run.count == lengths_[run.row];
      if (!at_end && (run.first / run_keys + run.row) % step != 0) continue;
      run.answer = ref::mqa_logits(inputs.query(run.row), run.first, run.count, arithmetic_);
    }
  }

  std::vector<RunVerdict> judge_runs(const Problem& after) const {
    std::vector<RunVerdict> verdicts(runs_.size());
#pragma omp parallel for if (std::ssize(runs_) * run_keys > least_threaded_work)
    for (std::size_t i = 0; i < runs_.size(); ++i) {
      const auto& [row, first, count, answer] = runs_[i];
      const auto got = read_logits(after, row, first, count);
      if (answer.logits.empty()) {
        verdicts[i].worst = first_not_finite(got);
        continue;
      }
      verdicts[i].worst = worst_of(got, answer.logits, answer.bound);
      // A short run's few logits may all be near 0, and its gain mere noise.
      if (count == run_keys) verdicts[i].gain = ref::gain_row(got, answer.logits);
    }
    return verdicts;
  }

  void add_wrong_rows(Finding& finding, const std::vector<RunVerdict>& verdicts) const {
    std::set<Index> rows;
    WrongPlaces places({{"request", std::ssize(lengths_) / tokens_}, {"token", tokens_}});
    for (std::size_t i = 0; i < runs_.size(); ++i) {
      if (verdicts[i].worst.share <= 1) continue;
      rows.insert(runs_[i].row);
      places.add({runs_[i].row / tokens_, runs_[i].row % tokens_});
    }
    count_rows(finding, std::ssize(rows), std::ssize(lengths_), places.describe());
  }

  Place place_of(Index row, Index position) const {
    return {{"request", row / tokens_}, {"token", row % tokens_}, {"position", position}};
  }

  Mismatch mismatch_at(const Problem& before, const Problem& after, Index row, Index key) const {
    return {.tensor = "logits",
            .place = place_of(row, key),
            .got = read_logits(after, row, key, 1).front(),
            .untouched = is_untouched(before, after, "logits", {row, key})};
  }

  Finding wrong_logit(const Problem& before, const Problem& after, const LogitsRun& run,
                      Index i) const {
    Mismatch mismatch = mismatch_at(before, after, run.row, run.first + i);
    if (!run.answer.logits.empty()) {
      mismatch.expected = run.answer.logits[i];
      mismatch.bound = run.answer.bound[i];
    }
    if (mismatch.unwritten()) return finding_of(mismatch);
    const auto got = read_logits(after, run.row, run.first, run.count);
    return finding_of(mismatch, explain_logits(LogitsInputs(before), arithmetic_, run, got));
  }

  // What lies past a row's length and its overhang must be what the kernel declared.
  std::optional<Finding> judge_tail(const Problem& before, const Problem& after, Index row) const {
    const Tensor& logits = after.tensor("logits");
    const Index first = lengths_[row] + overhang_;
    const Index count = logits.shape[1] - first;
    if (tail_ == "garbage" || count <= 0) return std::nullopt;
    if (tail_ == "-inf") {
      const auto tail = read_logits(after, row, first, count);
      const auto wrong = std::ranges::find_if(tail, [](double x) { return x != minus_infinity; });
      if (wrong == tail.end()) return std::nullopt;
      Mismatch mismatch = mismatch_at(before, after, row, first + (wrong - tail.begin()));
      mismatch.expected = minus_infinity;
      return finding_of(mismatch);
    }
    if (std::memcmp(before.data(before.tensor("logits"), {row, first}),
                    after.data(logits, {row, first}), count * element_bytes(logits.dtype)) == 0) {
      return std::nullopt;
    }
    Index last = first + count - 1;
    while (is_untouched(before, after, "logits", {row, last})) --last;
    return write_past_length(row, last);
  }

  Finding write_past_length(Index row, Index position) const {
    Finding finding{"out_of_bounds_write", "logits is written past a row's length"};
    const Index distance = position + 1 - lengths_[row];
    finding.message = fmt::format(
        "out-of-bounds write: {}, {} elements past the row's length of {}; the kernel declares an "
        "overhang of {}",
        locate(finding, "logits", place_of(row, position)), distance, lengths_[row], overhang_);
    finding.details["overhang"] = distance;
    return finding;
  }

  ref::Arithmetic arithmetic_;
  Index tokens_;
  std::string tail_;
  Index overhang_;
  bool tests_gain_;
  std::vector<Index> lengths_;  // Per row.
  std::vector<LogitsRun> runs_;
};

}  // namespace

std::unique_ptr<Expectation> expect_logits(const Problem& problem, const Declaration& declaration,
                                           double max_flops) {
  return std::make_unique<LogitsExpectation>(problem, declaration, max_flops);
}

}  // namespace kvgate::harness
