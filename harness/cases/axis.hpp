// One dimension along which an operator's cases vary.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>
#include "harness/core/integers.hpp"

namespace kvgate::harness {

// All that a check may know of an axis. The answer does not depend on `layout` or `schedule`.
enum class AxisRole {
  requests,  // How many there are.
  length,    // Of each request.
  tokens,    // New ones of each request.
  heads,
  size,
  tile,      // A size at whose multiples a length may take another path.
  capacity,  // What shapes allow for.
  format,
  option,  // It changes the formula.
  data,
  layout,
  schedule,
  harness  // Those that checks know by name.
};
constexpr std::array<std::string_view, 13> axis_role_names{
    "requests", "length", "tokens", "heads",  "size",     "tile",   "capacity",
    "format",   "option", "data",   "layout", "schedule", "harness"};

struct Axis {
  struct Integers {
    Index least;
    Index most;
    Index multiple = 1;
  };

  AxisRole role;
  std::string name;
  std::string fallback;  // The value of a case whose id leaves this axis out. It never changes.
  std::string help;
  // Gives a value's one spelling, or throws BadInput with what was expected.
  std::function<std::string(const std::string&)> canonical;

  std::vector<std::string> words = {};  // Its values that are no numbers.
  std::optional<Integers> integers = {};
  std::optional<std::array<double, 2>> ends = {};  // Of a real axis whose values have one sign.
  std::string spread = {};  // The word, if any, that puts a tensor's elements furthest apart.

  bool takes(const std::string& value) const;
  Axis spread_by(std::string word) const;
};

// `words` are accepted beside the numbers, as in splits=auto.
Axis integer_axis(AxisRole role, std::string name, std::string fallback, Axis::Integers integers,
                  std::string help, std::vector<std::string> words = {});
Axis real_axis(AxisRole role, std::string name, std::string fallback, double least, double most,
               std::string help, std::vector<std::string> words = {});
// The first choice is the default.
Axis choice_axis(AxisRole role, std::string name, std::vector<std::string> choices,
                 std::string help);

}  // namespace kvgate::harness
