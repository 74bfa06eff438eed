#include "harness/cases/lengths.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/ranges.h>
#include "harness/cases/datasets.hpp"
#include "harness/core/error.hpp"
#include "harness/core/hash.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

struct Formula {
  std::string name;  // Empty for an inline list.
  std::vector<Index> numbers;
};

Formula parse_formula(const std::string& text) {
  const auto dash = text.find('-');
  const bool named = dash != std::string::npos && dash > 0;
  Formula formula{named ? text.substr(0, dash) : "", {}};
  for (const auto& part : split(named ? text.substr(dash + 1) : text, ':')) {
    const auto length = parse_integer(part);
    if (!length || *length < 0 || *length > max_length) {
      throw BadInput("expected lengths from 0 to {}, as in 4096, 17:0:300 or ragged-4096; got '{}'",
                     max_length, part);
    }
    formula.numbers.push_back(*length);
  }
  if (formula.numbers.empty() || (named && formula.numbers.size() > 1)) {
    throw BadInput("expected 4096, 17:0:300, ragged-4096 or the like; got '{}'", text);
  }
  return formula;
}

std::string canonical_lengths(const std::string& text) {
  const auto formula = parse_formula(text);
  std::vector<std::string> parts(formula.numbers.size());
  std::ranges::transform(formula.numbers, parts.begin(), [](Index n) { return std::to_string(n); });
  if (formula.name.empty()) return join(parts, ":");
  if (formula.name != "ragged" && formula.name != "upto") {
    auto names = trace_names();
    names.insert(names.end(), {"ragged", "upto"});
    if (std::ranges::count(names, formula.name) == 0) {
      throw BadInput("{}", unknown("formula", formula.name, names));
    }
  }
  return formula.name + "-" + parts.front();
}

// Request i's place among the batch when sorted by length: a permutation that scatters neighbours.
Index rank_of(Index i, Index batch) {
  Index step = 37;
  while (std::gcd(step, batch) != 1) ++step;
  return step * i % batch;
}

Index length_of(const Formula& formula, Index i, Index batch) {
  const Index n = formula.numbers[static_cast<std::size_t>(i) % formula.numbers.size()];
  if (formula.name.empty()) return n;
  if (formula.name == "ragged") {
    return batch == 1 ? n : n / 16 + (2 * n - n / 8) * rank_of(i, batch) / (batch - 1);
  }
  if (formula.name == "upto") {
    const auto draw = mix(static_cast<std::uint64_t>(n), static_cast<std::uint64_t>(i)) >> 1;
    return i == 0 ? n : static_cast<Index>(draw) % (n + 1);
  }
  // The middle of the request's share of the distribution.
  const auto& quantiles = trace_quantiles(formula.name);
  const Index at = (2 * rank_of(i, batch) + 1) * (std::ssize(quantiles) - 1);
  const auto below = static_cast<std::size_t>(at / (2 * batch));
  const Index rise = (quantiles[below + 1] - quantiles[below]) * (at % (2 * batch)) / (2 * batch);
  return std::min(n, quantiles[below] + rise);
}

}  // namespace

Axis batch_axis() {
  return integer_axis(AxisRole::requests, "batch", "1", {1, Index{1} << 20}, "requests");
}

Axis len_axis() {
  return {AxisRole::length, "len", "1024",
          "request lengths: 4096, 17:0:300, ragged-N, upto-N, or TRACE-N", canonical_lengths};
}

std::optional<Axis::Integers> range_of(const Axis& axis) {
  if (axis.role == AxisRole::harness) return std::nullopt;
  const bool is_list = axis.role == AxisRole::length || axis.role == AxisRole::tokens;
  return axis.integers || !is_list ? axis.integers : Axis::Integers{1, max_length};
}

std::vector<Index> request_lengths(const Case& c) {
  const Index batch = request_count(c);
  const auto& axis = c.axis(AxisRole::length);
  const auto formula = parse_formula(axis.empty() ? "1" : c.text(axis));
  std::vector<Index> lengths;
  lengths.reserve(static_cast<std::size_t>(batch));
  for (Index i = 0; i < batch; ++i) lengths.push_back(length_of(formula, i, batch));
  return lengths;
}

Index request_count(const Case& c) {
  const auto& axis = c.axis(AxisRole::requests);
  return axis.empty() ? 1 : c.integer(axis);
}

Index longest_of(const Case& c) { return std::ranges::max(request_lengths(c)); }

std::string len_of(const std::vector<Index>& lengths) {
  const bool equal = std::ranges::count(lengths, lengths.front()) == std::ssize(lengths);
  return fmt::format("{}",
                     fmt::join(lengths.begin(), equal ? lengths.begin() + 1 : lengths.end(), ":"));
}

Pairs requests_of(const Case& c, const std::vector<Index>& lengths) {
  return {{c.axis(AxisRole::requests), std::to_string(lengths.size())},
          {c.axis(AxisRole::length), len_of(lengths)}};
}

}  // namespace kvgate::harness
