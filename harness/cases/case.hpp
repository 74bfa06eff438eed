// An operator with a value on each of its axes. Its id alone rebuilds the same bytes anywhere.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <optional>
#include "harness/cases/axis.hpp"
#include "harness/core/integers.hpp"
#include "harness/core/text.hpp"
#include "harness/tensors/poison.hpp"

namespace kvgate::harness {

class Operator;

class Case {
 public:
  // Every axis at its default.
  explicit Case(const Operator& op);
  // Reads "operator/key=value,...", in any order, and validates it. Throws BadInput.
  static Case parse(std::string_view id);

  // Whoever reads dumps gives the operator that stands in for another in an id with `dump=`.
  static inline const Operator& (*replayed)(const Operator&) = nullptr;

  const Operator& op() const { return *op_; }
  // In the operator's order of axes, with defaults left out.
  std::string id() const;

  bool has(std::string_view axis) const;
  bool is_default(std::string_view axis) const;
  const std::string& text(std::string_view axis) const;
  Index integer(std::string_view axis) const;
  double real(std::string_view axis) const;

  // Throws BadInput for an unknown axis or value. Values that conflict are found by why_invalid.
  Case with(std::string_view axis, const std::string& value) const;
  Case with(std::string_view axis, Index value) const { return with(axis, std::to_string(value)); }
  // With those of these values whose axes it has. Nothing if that is no valid case.
  std::optional<Case> changed(const Pairs& change) const;

  // The name of its first axis of this role; empty if it has none.
  const std::string& axis(AxisRole role) const;

  // Empty for a valid case.
  std::string why_invalid() const;

  bool operator==(const Case&) const = default;

 private:
  std::size_t index_of(std::string_view axis) const;
  void set(std::string_view axis, const std::string& value);

  const Operator* op_;
  std::vector<std::string> values_;
};

Unused unused_of(const Case& c);

}  // namespace kvgate::harness
