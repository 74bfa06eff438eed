#include "harness/suites/inputs/workload.hpp"

#include <algorithm>

#include "harness/cases/operator.hpp"

namespace kvgate::harness {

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
