// An operator with a value on each of its axes. Its id alone rebuilds the same bytes anywhere.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "harness/core/integers.hpp"

namespace kvgate::harness {

class Operator;

class Case {
 public:
  // Every axis at its default.
  explicit Case(const Operator& op);
  // Reads "operator/key=value,...", in any order, and validates it. Throws BadInput.
  static Case parse(std::string_view id);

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
  // Empty for a valid case.
  std::string why_invalid() const;

  bool operator==(const Case&) const = default;

 private:
  std::size_t index_of(std::string_view axis) const;
  void set(std::string_view axis, const std::string& value);

  const Operator* op_;
  std::vector<std::string> values_;
};

}  // namespace kvgate::harness
