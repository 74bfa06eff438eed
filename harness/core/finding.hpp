// What a check found wrong with a kernel.
#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <string>
#include <utility>
#include <variant>

namespace kvgate::harness {

using Scalar = std::variant<std::int64_t, double, std::string>;
using Facts = std::map<std::string, Scalar>;

struct Finding {
  std::string kind;   // One of those in docs/results.md, such as "wrong_value".
  std::string cause;  // Free of any one case's figures: findings that share it and a kind are one.
  std::string message;  // One line that leads with what is wrong.
  Facts details = {};
};

// Ends a check with a finding.
struct Failure : std::exception {
  explicit Failure(Finding found) : finding(std::move(found)) {}
  const char* what() const noexcept override { return finding.message.c_str(); }
  Finding finding;
};

}  // namespace kvgate::harness
