#include "harness/operators/common/verdicts.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "harness/core/hash.hpp"

namespace kvgate::harness {
namespace {

Scalar detail(double value) {
  return std::isfinite(value) ? Scalar(value) : Scalar(fmt::format("{}", value));
}

Finding kind_of(const Mismatch& mismatch) {
  if (mismatch.unwritten()) {
    return {"unwritten_output", mismatch.tensor + " is not written", "unwritten output"};
  }
  const bool is_lse = mismatch.tensor == "lse";
  const bool wrong_infinity = is_lse && std::isinf(mismatch.got);
  if (!std::isfinite(mismatch.got) && !wrong_infinity) {
    return {"not_finite", mismatch.tensor + " is not finite", "not finite"};
  }
  return {is_lse ? "wrong_lse" : "wrong_value", mismatch.tensor + " is outside its error bound",
          is_lse ? "wrong LSE" : "wrong value"};
}

Finding gain_finding(const std::string& tensor, const std::string& what, const ref::Gain& gain) {
  return {
      "wrong_gain",
      what + " is off by a constant factor",
      fmt::format("wrong gain: {} is {:.2f}% too {} throughout; rounding explains {:.2f}%", what,
                  100 * std::abs(gain.value), gain.value > 0 ? "large" : "small", 100 * gain.limit),
      {{"tensor", tensor}, {"gain", gain.value}, {"bound", gain.limit}}};
}

}  // namespace

double bound_share(double got, double expected, double bound) {
  if (got == expected || (std::isnan(got) && std::isnan(expected))) return 0;
  const double error = std::abs(got - expected);
  if (!std::isfinite(error)) return endless_share;
  // A bound that overflowed says nothing.
  return std::isnan(bound) ? 0 : std::min(error / bound, endless_share);
}

Worst worst_of(std::span<const double> got, std::span<const double> expected,
               std::span<const double> bound, double slack) {
  Worst worst;
  for (Index i = 0; i < std::ssize(got); ++i) {
    if (std::abs(got[i] - expected[i]) <= worst.share * (bound[i] + slack)) continue;
    const double share = bound_share(got[i], expected[i], bound[i] + slack);
    if (share > worst.share) worst = {share, i};
  }
  return worst;
}

Worst first_not_finite(std::span<const double> got) {
  const auto found = std::ranges::find_if(got, [](double x) { return !std::isfinite(x); });
  return found == got.end() ? Worst{} : Worst{endless_share, found - got.begin()};
}

bool is_untouched(const Problem& before, const Problem& after, const std::string& tensor,
                  std::initializer_list<Index> indices) {
  const Tensor& given = before.tensor(tensor);
  return std::memcmp(before.data(given, indices), after.data(after.tensor(tensor), indices),
                     element_bytes(given.dtype)) == 0;
}

std::string locate(Finding& finding, const std::string& tensor, const Place& place) {
  finding.details["tensor"] = tensor;
  std::vector<std::string> parts;
  for (const auto& [axis, index] : place) {
    parts.push_back(fmt::format("{} {}", axis, index));
    finding.details[axis] = index;
  }
  return tensor + " at " + join(parts, ", ");
}

Finding finding_of(const Mismatch& mismatch, const std::optional<Explanation>& explanation) {
  Finding finding = kind_of(mismatch);
  if (explanation && !explanation->cause.empty()) {
    const auto& [cause, more, kind, distance] = *explanation;
    if (!kind.empty()) finding.kind = kind;
    const std::string words = more.empty() ? cause : fmt::format("{} ({})", cause, more);
    finding.cause = cause;
    finding.message += ": " + words;
    finding.details["explanation"] = words;
  }
  const std::string where = locate(finding, mismatch.tensor, mismatch.place);
  finding.message += fmt::format(": {} is {:.7g}", where, mismatch.got);
  finding.details["got"] = detail(mismatch.got);
  if (mismatch.expected) {
    finding.message +=
        fmt::format(", expected {:.7g} within {:.2g}", *mismatch.expected, mismatch.bound);
    finding.details["expected"] = detail(*mismatch.expected);
    finding.details["bound"] = detail(mismatch.bound);
  }
  if (explanation && explanation->cause.empty()) finding.message += "; " + explanation->detail;
  return finding;
}

void count_rows(Finding& finding, Index wrong, Index rows, const std::string& places) {
  finding.message +=
      fmt::format(" ({} of {} rows wrong{}{})", wrong, rows, places.empty() ? "" : ": ", places);
  finding.details["wrong_rows"] = wrong;
  finding.details["rows"] = rows;
}

void judge_gain(Judgement& judgement, const std::string& tensor,
                std::span<const ref::GainRow> rows) {
  if (judgement.finding) return;
  const auto fit = ref::fit_gain(rows);
  if (!fit) return;
  const double output = std::abs(fit->output.value) / fit->output.limit;
  const double scale = std::abs(fit->scale.value) / fit->scale.limit;
  judgement.bound_share = std::max({judgement.bound_share, output, scale});
  if (judgement.bound_share <= 1) return;
  judgement.finding = scale > output ? gain_finding(tensor, "the softmax scale", fit->scale)
                                     : gain_finding(tensor, tensor, fit->output);
}

std::uint64_t digest(std::uint64_t hash, std::span<const double> values) {
  for (const double value : values) {
    hash = mix(hash ^ (std::isnan(value) ? 1 : std::bit_cast<std::uint64_t>(value + 0.0)));
  }
  return hash;
}

}  // namespace kvgate::harness
