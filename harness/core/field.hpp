// A value in a user's JSON file that knows where it is, so that every error can name the place.
#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/core/error.hpp"
#include "harness/core/files.hpp"
#include "harness/core/integers.hpp"
#include "harness/core/json_fwd.hpp"

namespace kvgate::harness {

// Every accessor throws BadInput if the value is not what it asks for.
class Field {
 public:
  static Field read(const Path& path);
  static Field parse(std::string_view text, const std::string& origin);

  bool is_object() const;
  bool is_list() const;
  bool is_text() const;
  bool is_null() const;
  // Whether it is null, false, 0 or empty.
  bool is_off() const;

  std::vector<std::string> keys() const;
  void allow_only(const std::vector<std::string>& allowed) const;
  Field at(const std::string& key) const;
  // Nothing for a key that is missing or null.
  std::optional<Field> find(const std::string& key) const;

  std::vector<Field> list() const;
  // A list's items, or else the value alone.
  std::vector<Field> one_or_more() const;

  std::string text() const;
  // A string or a number, as text.
  std::string word() const;
  bool boolean() const;
  Index integer(Index least, Index most = std::numeric_limits<Index>::max()) const;
  double real(double least, double most = std::numeric_limits<double>::max()) const;
  // As JSON, whatever the file's spacing and line ends.
  std::string json() const;

  // "gate.json: groups[2].axes"
  std::string place() const { return path_.empty() ? origin_ : origin_ + ": " + path_; }
  [[noreturn]] void fail(const std::string& why) const;

  // Puts this place before the message of any BadInput that `step` throws.
  template <class Step>
  decltype(auto) blame(Step step) const {
    try {
      return step();
    } catch (const BadInput& error) {
      fail(error.what());
    }
  }

 private:
  Field(std::shared_ptr<const Json> value, std::string origin, std::string path);
  void expect(bool met, const std::string& what) const;

  std::shared_ptr<const Json> value_;  // Keeps the whole document alive.
  std::string origin_;
  std::string path_;
};

}  // namespace kvgate::harness
