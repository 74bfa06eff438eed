// Compares outputs with the reference, and words what is wrong with them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "harness/cases/operator.hpp"
#include "harness/tensors/elements.hpp"
#include "references/gain.hpp"

namespace kvgate::harness {

// Stands for an infinite share of the bound, which JSON cannot hold.
constexpr double endless_share = 1e30;

// |got - expected| / bound. Equal infinities, and two NaNs, agree.
double bound_share(double got, double expected, double bound);

// The element of a row that takes the largest share of its bound.
struct Worst {
  double share = 0;
  Index index = 0;
};

// `slack` is added to each bound.
Worst worst_of(std::span<const double> got, std::span<const double> expected,
               std::span<const double> bound, double slack = 0);
// For a row that the reference skipped.
Worst first_not_finite(std::span<const double> got);

// The worst of a list of verdicts, and how many of them are over their bounds.
struct ErrorSummary {
  double share = 0;
  Index worst = 0;
  Index wrong = 0;
};

template <class Verdict, class Share>
ErrorSummary summarise(const std::vector<Verdict>& verdicts, Share share_of) {
  ErrorSummary sum;
  for (Index i = 0; i < std::ssize(verdicts); ++i) {
    const double share = share_of(verdicts[i]);
    if (share > 1) ++sum.wrong;
    if (share > sum.share) sum = {share, i, sum.wrong};
  }
  return sum;
}

// As in {{"request", 3}, {"head", 5}}.
using Place = std::vector<std::pair<std::string, Index>>;

struct Mismatch {
  std::string tensor;
  Place place;
  double got = 0;
  std::optional<double> expected = {};  // None if the reference skipped it.
  double bound = 0;
  bool untouched = false;  // Its bits are those that it had before the call.

  // A kernel may well have written a zero over a zero.
  bool unwritten() const { return untouched && got != 0; }
};

// Whether the element at these indices has the same bits in both problems.
bool is_untouched(const Problem& before, const Problem& after, const std::string& tensor,
                  std::initializer_list<Index> indices);

// "out at request 3, head 5", which it also records in the finding's details.
std::string locate(Finding& finding, const std::string& tensor, const Place& place);
// The mistake that reproduces a wrong output.
struct Explanation {
  std::string cause;        // Free of any one case's figures. Empty if `detail` is only a hint.
  std::string detail = {};  // Such as which key.
  std::string kind = {};    // Of the finding, if the mistake has one of its own.
  double distance = 0;      // From the kernel's answer, where that decides between two.
};

// Of kind unwritten_output or not_finite if it is that, and otherwise wrong_value or wrong_lse.
Finding finding_of(const Mismatch& mismatch, const std::optional<Explanation>& explanation = {});
// Adds how many rows are wrong, and where.
void count_rows(Finding& finding, Index wrong, Index rows, const std::string& places = {});

// Applies the gain test, unless the judgement has a finding already.
void judge_gain(Judgement& judgement, const std::string& tensor,
                std::span<const ref::GainRow> rows);

// Continues a hash. Zeros of either sign hash alike, as do all NaNs.
std::uint64_t digest(std::uint64_t hash, std::span<const double> values);

}  // namespace kvgate::harness
