// JSON as kvgate reads and writes it. Slow to compile: other headers use json_fwd.hpp.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "harness/core/files.hpp"
#include "harness/core/json_fwd.hpp"

namespace kvgate::harness {

constexpr int max_json_depth = 32;

// Accepts a BOM and comments; refuses a repeated key. Throws BadInput with the file and the place.
Json read_json(const Path& path, std::uintmax_t max_bytes = 16U << 20);
// As read_json, for text that came from `origin`.
Json parse_json(std::string_view text, const std::string& origin);

// On one line unless indented. Bytes that are not UTF-8 become U+FFFD.
std::string dump(const Json& value, int indent = -1);

// A string as it is, and anything else as JSON.
std::string as_text(const Json& value);

}  // namespace kvgate::harness
