#include "harness/core/field.hpp"

#include <algorithm>
#include <cmath>

#include "harness/core/json.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

template <class Number>
std::string range(Number least, Number most) {
  if (most == std::numeric_limits<Number>::max()) return fmt::format("of at least {}", least);
  return fmt::format("from {} to {}", least, most);
}

}  // namespace

Field::Field(std::shared_ptr<const Json> value, std::string origin, std::string path)
    : value_(std::move(value)), origin_(std::move(origin)), path_(std::move(path)) {}

Field Field::read(const Path& path) {
  return {std::make_shared<const Json>(read_json(path)), path.string(), ""};
}

Field Field::parse(std::string_view text, const std::string& origin) {
  return {std::make_shared<const Json>(parse_json(text, origin)), origin, ""};
}

bool Field::is_object() const { return value_->is_object(); }
bool Field::is_list() const { return value_->is_array(); }
bool Field::is_text() const { return value_->is_string(); }
bool Field::is_null() const { return value_->is_null(); }

bool Field::is_off() const {
  return value_->empty() || *value_ == false || *value_ == 0 || (is_text() && text().empty());
}

std::vector<std::string> Field::keys() const {
  expect(is_object(), "an object");
  std::vector<std::string> all;
  for (const auto& item : value_->items()) all.push_back(item.key());
  return all;
}

void Field::allow_only(const std::vector<std::string>& allowed) const {
  for (const auto& key : keys()) {
    if (std::ranges::count(allowed, key) == 0) fail(unknown("key", key, allowed));
  }
}

Field Field::at(const std::string& key) const {
  expect(is_object(), "an object");
  const auto found = value_->find(key);
  if (found == value_->end()) fail(fmt::format("'{}' is missing", key));
  return {{value_, &*found}, origin_, path_.empty() ? key : path_ + "." + key};
}

std::optional<Field> Field::find(const std::string& key) const {
  expect(is_object(), "an object");
  if (!value_->contains(key) || value_->at(key).is_null()) return std::nullopt;
  return at(key);
}

std::vector<Field> Field::list() const {
  expect(is_list(), "a list");
  std::vector<Field> items;
  for (const auto& item : *value_) {
    items.push_back({{value_, &item}, origin_, fmt::format("{}[{}]", path_, items.size())});
  }
  return items;
}

std::vector<Field> Field::one_or_more() const {
  if (!is_list()) return {*this};
  expect(!value_->empty(), "at least one value");
  return list();
}

std::string Field::text() const {
  expect(is_text(), "a string");
  return as_text(*value_);
}

std::string Field::word() const {
  expect(is_text() || value_->is_number(), "a string or a number");
  // Some writers give every number a decimal point.
  if (const double number = value_->is_number_float() ? value_->get<double>() : 0.5;
      number == std::floor(number) && std::abs(number) < 0x1p53) {
    return std::to_string(static_cast<Index>(number));
  }
  return as_text(*value_);
}

bool Field::boolean() const {
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

Index Field::integer(Index least, Index most) const {
  // Some writers give every number a decimal point.
  const double number = value_->is_number() ? value_->get<double>() : 0.5;
  const bool whole = number == std::floor(number) && std::abs(number) < 0x1p63;
  const Index value = whole ? value_->get<Index>() : 0;
  if (!whole || value < least || value > most) expect(false, "an integer " + range(least, most));
  return value;
}

double Field::real(double least, double most) const {
  if (!value_->is_number() || value_->get<double>() < least || value_->get<double>() > most) {
    expect(false, "a number " + range(least, most));
  }
  return value_->get<double>();
}

std::string Field::json() const { return dump(*value_); }

void Field::fail(const std::string& why) const { throw BadInput("{}: {}", place(), why); }

void Field::expect(bool met, const std::string& what) const {
  if (!met) fail(fmt::format("expected {}, got {}", what, json().substr(0, 80)));
}

}  // namespace kvgate::harness
