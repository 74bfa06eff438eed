// The requests of a trace file: a table with a header, JSON lines, or a plain list of lengths.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "harness/core/files.hpp"
#include "harness/core/integers.hpp"
#include "harness/core/lines.hpp"

namespace kvgate::harness {

struct Request {
  Index prompt = 0;
  Index output = 0;
  std::vector<Index> blocks = {};  // Ids of the prompt's blocks: equal ids are shared pages.

  // Midway through decoding.
  Index length() const { return prompt + output / 2; }
};
constexpr Index trace_block_tokens = 512;

using RequestSink = std::function<void(const Request&)>;

// Throws BadInput with the line.
void read_requests(const Path& path, const RequestSink& sink);

// What a column or a key holds, whatever its case, spaces and punctuation.
enum class Column { other, prompt, output, blocks };
Column column_of(std::string_view name);
constexpr auto length_columns = "ContextTokens, Request tokens, input_length or length";

// Reads one JSON object into `request`, or fails at the current line.
void read_json_request(std::string_view line, const Lines& lines, Request& request);

// The whole file is one list of such objects.
void read_json_list(Lines& lines, const RequestSink& sink);

}  // namespace kvgate::harness
