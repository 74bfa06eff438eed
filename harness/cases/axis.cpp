#include "harness/cases/axis.hpp"

#include <algorithm>

#include "harness/core/error.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

template <class Number, class Parse>
auto number_or_word(const char* what, Parse parse, Number least, Number most,
                    std::vector<std::string> words) {
  return [=, words = std::move(words)](const std::string& text) {
    if (std::ranges::count(words, text) > 0) return text;
    const auto value = parse(text);
    if (value && *value >= least && *value <= most) return fmt::format("{}", *value + 0);
    throw BadInput("expected {} from {} to {}{}{}, got '{}'", what, least, most,
                   words.empty() ? "" : " or ", join(words, " or "), text);
  };
}

}  // namespace

bool Axis::takes(const std::string& value) const try {
  canonical(value);
  return true;
} catch (const BadInput&) {
  return false;
}

Axis Axis::spread_by(std::string word) const {
  Axis axis = *this;
  axis.spread = std::move(word);
  return axis;
}

Axis integer_axis(AxisRole role, std::string name, std::string fallback, Axis::Integers integers,
                  std::string help, std::vector<std::string> words) {
  const auto canonical = [multiple = integers.multiple,
                          in_range =
                              number_or_word("an integer", parse_integer, integers.least,
                                             integers.most, words)](const std::string& text) {
    auto value = in_range(text);
    if (multiple == 1 || parse_integer(value).value_or(0) % multiple == 0) return value;
    throw BadInput("expected a multiple of {}, got '{}'", multiple, text);
  };
  return {
      role,    std::move(name), std::move(fallback), std::move(help), canonical, std::move(words),
      integers};
}

Axis real_axis(AxisRole role, std::string name, std::string fallback, double least, double most,
               std::string help, std::vector<std::string> words) {
  const auto canonical = number_or_word("a number", parse_real, least, most, words);
  Axis axis{role,      std::move(name), std::move(fallback), std::move(help),
            canonical, std::move(words)};
  if (least * most > 0) axis.ends = {least, most};
  return axis;
}

Axis choice_axis(AxisRole role, std::string name, std::vector<std::string> choices,
                 std::string help) {
  const auto canonical = [choices](const std::string& text) {
    if (std::ranges::count(choices, text) > 0) return text;
    throw BadInput("{}", unknown("value", text, choices));
  };
  return {role, std::move(name), choices.front(), std::move(help), canonical, std::move(choices)};
}

}  // namespace kvgate::harness
