// Small operations on text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kvgate::harness {

// Empty text has no parts.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

// Reads "key=value,key=value". Throws BadInput for a part with no "=" and for a repeated key.
using Pairs = std::vector<std::pair<std::string, std::string>>;
Pairs parse_pairs(std::string_view text);

std::optional<std::int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);

// "unknown axis 'pgae'; did you mean 'page'?", or with the choices when none is near.
std::string unknown(std::string_view what, std::string_view given,
                    const std::vector<std::string>& choices);

// Shell-style: *, ? and [...]. A star also matches "/".
bool matches_glob(const std::string& pattern, const std::string& text);

// One word of a shell command; quoted only if it has to be.
std::string shell_quote(std::string_view word);

std::string human_bytes(double bytes);

// A C++ symbol as its source has it. Any other text stays as it is.
std::string demangled(const std::string& symbol);

}  // namespace kvgate::harness
