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

Axis integer_axis(std::string name, std::string fallback, Index least, Index most, std::string help,
                  std::vector<std::string> words) {
  return {std::move(name), std::move(fallback), std::move(help),
          number_or_word("an integer", parse_integer, least, most, std::move(words))};
}

Axis real_axis(std::string name, std::string fallback, double least, double most, std::string help,
               std::vector<std::string> words) {
  return {std::move(name), std::move(fallback), std::move(help),
          number_or_word("a number", parse_real, least, most, std::move(words))};
}

Axis choice_axis(std::string name, std::vector<std::string> choices, std::string help) {
  auto fallback = choices.front();
  return {std::move(name), std::move(fallback), std::move(help),
          [choices = std::move(choices)](const std::string& text) {
            if (std::ranges::count(choices, text) > 0) return text;
            throw BadInput("{}", unknown("value", text, choices));
          }};
}

}  // namespace kvgate::harness
