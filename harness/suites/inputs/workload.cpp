#include "harness/suites/inputs/workload.hpp"

#include <algorithm>

#include "harness/cases/operator.hpp"

namespace kvgate::harness {

std::string len_of(const std::vector<Index>& lengths) {
  const bool equal = std::ranges::count(lengths, lengths.front()) == std::ssize(lengths);
  std::vector<std::string> parts(equal ? 1 : lengths.size());
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = std::to_string(lengths[i]);
  return join(parts, ":");
}

Layer make_layer(const std::string& op, Pairs axes) {
  Case c(Operators::find(op));
  for (auto& [axis, value] : axes) {
    c = c.with(axis, value);
    value = c.text(axis);
  }
  if (const auto why = c.why_invalid(); !why.empty()) throw BadInput("{}", why);
  return {op, std::move(axes)};
}

std::string scale_text(double scale, double usual) {
  const auto text = fmt::format("{:.6g}", scale);
  return text == fmt::format("{:.6g}", usual) ? "auto" : text;
}

}  // namespace kvgate::harness
