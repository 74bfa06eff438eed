#include "harness/operators/paged_mqa_logits/diagnosis.hpp"

#include <algorithm>
#include <cmath>
#include <set>

namespace kvgate::harness {
namespace {

// Fewer wrong logits than this could match a mistake by chance.
constexpr Index least_evidence = 4;

class Trial {
 public:
  Trial(const ref::Arithmetic& arithmetic, const LogitsRun& run, std::span<const double> got)
      : arithmetic_(arithmetic), run_(run), got_(got) {
    for (Index i = 0; i < run.count; ++i) {
      if (bound_share(got[i], run.answer.logits[i], run.answer.bound[i]) > 1) wrong_.push_back(i);
    }
  }

  Index wrong() const { return std::ssize(wrong_); }

  ref::LogitsRun ask(const ref::MqaLogits& query) const {
    return ref::mqa_logits(query, run_.first, run_.count, arithmetic_);
  }

  // Whether `factor` times that answer gives every wrong logit.
  bool matches(const ref::LogitsRun& other, double factor = 1) const {
    return std::ranges::all_of(wrong_, [&](Index i) {
      const double bound = std::abs(factor) * other.bound[i] + 0x1p-7 * std::abs(got_[i]);
      return bound_share(got_[i], factor * other.logits[i], bound) <= 1;
    });
  }

  double best_factor() const {
    double products = 0;
    double squares = 0;
    for (const Index i : wrong_) {
      products += got_[i] * run_.answer.logits[i];
      squares += run_.answer.logits[i] * run_.answer.logits[i];
    }
    return products / squares;
  }

 private:
  const ref::Arithmetic& arithmetic_;
  const LogitsRun& run_;
  std::span<const double> got_;
  std::vector<Index> wrong_;
};

ref::MqaLogits with_scale_power(ref::MqaLogits query, int power) {
  query.load_key = [load = query.load_key, power](Index key, std::span<double> to) {
    return std::pow(load(key, to), power);
  };
  return query;
}

// x = relu(x) - relu(-x), so each head is joined by its opposite.
ref::MqaLogits without_relu(ref::MqaLogits query) {
  for (auto* values : {&query.q, &query.weights}) {
    for (const double value : std::vector(*values)) values->push_back(-value);
  }
  return query;
}

std::optional<Explanation> try_other_rows(const LogitsInputs& inputs, const LogitsRun& run,
                                          const Trial& trial) {
  const ref::MqaLogits own = inputs.query(run.row);
  const Index tokens = inputs.tokens();
  for (const Index row : std::set<Index>{0, round_down(run.row, tokens), run.row - 1, run.row + 1,
                                         run.row - tokens, run.row + tokens}) {
    if (row == run.row || row < 0 || row >= inputs.rows()) continue;
    const ref::MqaLogits other = inputs.query(row);
    const auto whose = fmt::format("request {}, token {}", row / tokens, row % tokens);
    const auto matches = [&](const auto& q, const auto& weights, const auto& keys) {
      return trial.matches(trial.ask({q.q, weights.weights, keys.load_key, own.exact}));
    };
    if (matches(own, other, own)) return Explanation{"a row uses another's weights", whose};
    if (matches(other, own, own) || matches(other, other, own)) {
      return Explanation{"a row uses another's query", whose};
    }
    if (inputs.length(row) < run.first + run.count) continue;
    if (matches(own, own, other)) return Explanation{"a request reads another's pages", whose};
    if (matches(other, other, other)) return Explanation{"a row holds another row's answer", whose};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Explanation> explain_logits(const LogitsInputs& inputs,
                                          const ref::Arithmetic& arithmetic, const LogitsRun& run,
                                          std::span<const double> got) {
  if (run.answer.logits.empty() || first_not_finite(got).share > 0) return std::nullopt;
  const Trial trial(arithmetic, run, got);
  if (trial.wrong() < least_evidence) return std::nullopt;
  const ref::MqaLogits own = inputs.query(run.row);
  if (trial.matches(run.answer, 0)) return Explanation{"logits are 0"};
  if (trial.matches(trial.ask(with_scale_power(own, 0)))) {
    return Explanation{"the keys' scales are not applied"};
  }
  if (trial.matches(trial.ask(with_scale_power(own, 2)))) {
    return Explanation{"the keys' scales are applied twice"};
  }
  if (trial.matches(trial.ask(without_relu(own)))) return Explanation{"the ReLU is left out"};
  if (inputs.cache().format == Format::e4m3_fnuz &&
      (trial.matches(run.answer, 2) || trial.matches(run.answer, 4))) {
    return Explanation{"E4M3 FNUZ is read as E4M3"};
  }
  if (const double factor = trial.best_factor(); trial.matches(run.answer, factor)) {
    return Explanation{"logits is off by a constant factor",
                       fmt::format("{:.4g} times the answer", factor), "wrong_gain"};
  }
  return try_other_rows(inputs, run, trial);
}

}  // namespace kvgate::harness
