// Reads a text file of any size line by line, in bounded memory.
#pragma once

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "harness/core/files.hpp"
#include "harness/core/integers.hpp"

namespace kvgate::harness {

// Without the white space at either end.
std::string_view trimmed(std::string_view text);

// Functions throw BadInput.
class Lines {
 public:
  static constexpr std::size_t max_line_bytes = 4U << 20;

  explicit Lines(const Path& path);

  // The next line that is not blank, without a BOM or its end (LF, CRLF or CR). It is valid until
  // the next call.
  std::optional<std::string_view> next();

  // What has been read ahead of the last line.
  std::string_view ahead() const { return std::string_view(buffer_).substr(begin_); }
  // The same, taken, for a reader that has no use for lines. Empty at the end.
  std::string_view take_block();

  // "trace.csv: line 7"
  std::string place() const;
  [[noreturn]] void fail(const std::string& why) const;

 private:
  bool refill();

  std::string name_;
  File file_;
  std::string buffer_;
  std::size_t begin_ = 0;
  Index number_ = 0;
  bool after_return_ = false;
};

}  // namespace kvgate::harness
