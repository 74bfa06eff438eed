#include "harness/operators/described/dim.hpp"

#include <algorithm>
#include <cmath>
#include "harness/core/error.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {

Dim::Dim(std::string text) : text_(std::move(text)), operands_{{'+', ""}} {
  for (const char c : text_) {
    if (std::string_view("+-*/").find(c) != std::string_view::npos) {
      operands_.push_back({c, ""});
    } else {
      operands_.back().word += c;
    }
  }
  if (std::ranges::count(operands_, "", &Operand::word) > 0) {
    throw BadInput("expected axes and numbers joined by + - * or /, with no spaces; got '{}'",
                   text_);
  }
}

std::vector<std::string> Dim::axes() const {
  std::vector<std::string> names;
  for (const auto& operand : operands_) {
    if (!parse_integer(operand.word)) names.push_back(operand.word);
  }
  return names;
}

bool Dim::uses(const std::string& axis) const {
  return std::ranges::count(operands_, axis, &Operand::word) > 0;
}

Index Dim::value(const std::function<Index(const std::string&)>& value_of) const {
  double sum = 0;
  double term = 0;
  double term_sign = 1;
  for (const auto& [sign, word] : operands_) {
    const auto number = parse_integer(word);
    const auto operand = static_cast<double>(number ? *number : value_of(word));
    if (sign == '*') {
      term *= operand;
    } else if (sign == '/') {
      term = operand > 0 ? std::ceil(term / operand) : 0;
    } else {
      sum += term_sign * term;
      term_sign = sign == '-' ? -1 : 1;
      term = operand;
    }
  }
  return static_cast<Index>(std::clamp(sum + term_sign * term, 0.0, 0x1p62));
}

}  // namespace kvgate::harness
