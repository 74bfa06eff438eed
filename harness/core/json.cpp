#include "harness/core/json.hpp"

#include <vector>

#include <unordered_set>
#include "harness/core/error.hpp"

namespace kvgate::harness {

Json read_json(const Path& path, std::uintmax_t max_bytes) {
  return parse_json(read_text(path, max_bytes), path.string());
}

namespace {

// nlohmann's own builder searches an ordered object for each key that it adds, and a list for each
// object that it ends under a callback, which takes minutes on a few megabytes.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  Builder(Json& root, const std::string& origin) : root_(root), origin_(origin) {}

  bool null() override { return put(nullptr); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(number_integer_t value) override { return put(value); }
  bool number_unsigned(number_unsigned_t value) override { return put(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return put(value); }
  bool string(string_t& value) override { return put(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }

  bool key(string_t& name) override {
    if (!open_.back().seen.insert(name).second) {
      throw BadInput("{}: the key {} is given twice in one object", origin_, dump(name));
    }
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override { return close(std::move(open_.back().values)); }

  bool end_object() override {
    auto& [keys, values, seen] = open_.back();
    Json::object_t object;
    object.reserve(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i)
      object.emplace_back(std::move(keys[i]), std::move(values[i]));
    return close(std::move(object));
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view what = error.what();
    throw BadInput("{}: {}", origin_, what.substr(what.find("] ") + 2, 300));
  }

 private:
  struct Open {
    std::vector<std::string> keys;
    Json::array_t values;
    std::unordered_set<std::string> seen;
  };

  bool open() {
    if (std::ssize(open_) > max_json_depth) {
      throw BadInput("{} is nested deeper than the limit of {}", origin_, max_json_depth);
    }
    open_.emplace_back();
    return true;
  }

  bool close(Json value) {
    open_.pop_back();
    return put(std::move(value));
  }

  bool put(Json value) {
    (open_.empty() ? root_ : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  Json& root_;
  const std::string& origin_;
  std::vector<Open> open_;
};

}  // namespace

Json parse_json(std::string_view text, const std::string& origin) {
  Json root;
  Builder builder(root, origin);
  Json::sax_parse(text, &builder, Json::input_format_t::json, true, true);
  return root;
}

std::string dump(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string as_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : dump(value);
}

}  // namespace kvgate::harness
