// One dim of a described tensor: integer arithmetic on axes, such as `width-1` or `len/page`.
#pragma once

#include <functional>
#include <string>
#include <vector>
#include "harness/core/integers.hpp"

namespace kvgate::harness {

class Dim {
 public:
  // It has + - * and /, which rounds up, and no brackets. Throws BadInput.
  explicit Dim(std::string text);

  const std::string& text() const { return text_; }
  std::vector<std::string> axes() const;
  bool uses(const std::string& axis) const;
  // Never below 0. A value too large to hold comes out as 2^62.
  Index value(const std::function<Index(const std::string& axis)>& value_of) const;

 private:
  struct Operand {
    char sign;  // That comes before it.
    std::string word;
  };

  std::string text_;
  std::vector<Operand> operands_;
};

}  // namespace kvgate::harness
