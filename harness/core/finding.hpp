// What a check found wrong with a kernel.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>

namespace kvgate::harness {

using Scalar = std::variant<std::int64_t, double, std::string>;

struct Finding {
  std::string kind;   // One of those in docs/results.md, such as "wrong_value".
  std::string cause;  // Free of any one case's figures: findings that share it and a kind are one.
  std::string message;  // One line that leads with what is wrong.
  std::map<std::string, Scalar> details = {};
};

}  // namespace kvgate::harness
