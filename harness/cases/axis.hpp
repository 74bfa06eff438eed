// One dimension along which an operator's cases vary.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/core/integers.hpp"

namespace kvgate::harness {

struct Axis {
  std::string name;
  std::string fallback;  // The value of a case whose id leaves this axis out. It never changes.
  std::string help;
  // Gives a value's one spelling, or throws BadInput with what was expected.
  std::function<std::string(const std::string&)> canonical;
};

// `words` are accepted beside the numbers, as in splits=auto.
Axis integer_axis(std::string name, std::string fallback, Index least, Index most, std::string help,
                  std::vector<std::string> words = {});
Axis real_axis(std::string name, std::string fallback, double least, double most, std::string help,
               std::vector<std::string> words = {});
// The first choice is the default.
Axis choice_axis(std::string name, std::vector<std::string> choices, std::string help);

}  // namespace kvgate::harness
