#include "harness/core/json.hpp"

#include <set>
#include <vector>

#include "harness/core/error.hpp"

namespace kvgate::harness {

Json read_json(const Path& path, std::uintmax_t max_bytes) {
  return parse_json(read_file(path, max_bytes), path.string());
}

Json parse_json(std::string_view text, const std::string& origin) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    throw BadInput("{} is UTF-16; save it as UTF-8", origin);
  }
  std::vector<std::set<std::string>> keys;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > max_json_depth) {
      throw BadInput("{} is nested deeper than the limit of {}", origin, max_json_depth);
    }
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(value).second) {
      throw BadInput("{}: the key {} is given twice in one object", origin, dump(value));
    }
    return true;
  };
  try {
    return Json::parse(text, watch, true, true);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    throw BadInput("{}: {}", origin, what.substr(what.find("] ") + 2, 300));
  }
}

std::string dump(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string as_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : dump(value);
}

}  // namespace kvgate::harness
