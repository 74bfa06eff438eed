#include "harness/suites/inputs/trace_rows.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <map>

#include "harness/cases/lengths.hpp"
#include "harness/core/error.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

using Cells = std::vector<std::string_view>;
constexpr int max_title_lines = 20;

// Only its letters and digits, in lower case.
std::string plain(std::string_view name) {
  std::string kept;
  for (const unsigned char c : name) {
    if (std::isalnum(c) != 0) kept += static_cast<char>(std::tolower(c));
  }
  return kept;
}

// Returns false if the line ends within quotes.
bool split_cells(std::string_view line, char separator, Cells& cells) {
  cells.clear();
  bool quoted = false;
  for (std::size_t begin = 0, end = 0; end <= line.size(); ++end) {
    if (end < line.size() && line[end] == '"') {
      // A quote within a bare cell is only a character.
      const auto so_far = trimmed(line.substr(begin, end + 1 - begin));
      if (so_far.front() == '"') quoted = !quoted;
    }
    if (end < line.size() && (quoted || line[end] != separator)) continue;
    auto cell = trimmed(line.substr(begin, end - begin));
    if (cell.size() > 1 && cell.front() == '"' && cell.back() == '"') {
      cell = trimmed(cell.substr(1, cell.size() - 2));
    }
    cells.push_back(cell);
    begin = end + 1;
  }
  return !quoted;
}

// Spreadsheets write 374.0 and 374,00. Three digits after the mark could be thousands, or not.
std::optional<Index> parse_count(std::string_view text) {
  if (const auto whole = parse_integer(text)) return whole;
  if (text.find_first_of("eE") != std::string_view::npos) {
    const double value = parse_real(text).value_or(-1);
    const bool fits = value >= 0 && value <= max_length && value == std::floor(value);
    return fits ? std::optional(static_cast<Index>(value)) : std::nullopt;
  }
  const auto mark = text.find_first_of(".,");
  if (mark == std::string_view::npos || text.size() - mark == 4 ||
      text.find_first_not_of('0', mark + 1) != std::string_view::npos) {
    return std::nullopt;
  }
  return parse_integer(text.substr(0, mark));
}

Index count_in(std::string_view cell, std::string_view name, const Lines& lines) {
  const Index count = parse_count(cell).value_or(-1);
  if (count >= 0 && count <= max_length) return count;
  lines.fail(fmt::format("{}: expected 0 to {} tokens, with no thousands separator; got '{}'", name,
                         max_length, cell.substr(0, 40)));
}

struct Header {
  char separator;
  std::vector<std::string> names;
  std::map<Column, std::size_t> columns = {};
};

// Of the separators that give a length column, the one that gives the most columns.
std::optional<Header> header_of(std::string_view line, const Lines& lines) {
  std::optional<Header> best;
  Cells cells;
  for (const char separator : {',', ';', '\t', '|'}) {
    split_cells(line, separator, cells);
    const bool has_length = std::ranges::count(cells, Column::prompt, column_of) > 0;
    if (has_length && (!best || cells.size() > best->names.size())) {
      best = {separator, {cells.begin(), cells.end()}};
    }
  }
  for (std::size_t i = 0; best && i < best->names.size(); ++i) {
    const Column column = column_of(best->names[i]);
    const auto [other, fresh] = best->columns.emplace(column, i);
    if (fresh || column == Column::other) continue;
    lines.fail(fmt::format("both '{}' and '{}' could be the same figure; rename one",
                           best->names[other->second], best->names[i]));
  }
  return best;
}

// The label of a spreadsheet's last row.
bool is_total(std::string_view cell) {
  constexpr std::array labels{"total", "totals", "grandtotal", "sum", "average"};
  return !cell.empty() && cell.front() > '9' && std::ranges::count(labels, plain(cell)) > 0;
}

void read_table(Lines& lines, const Header& header, const RequestSink& sink) {
  Cells cells;
  std::string record;
  const auto count = [&](Column column) {
    const auto found = header.columns.find(column);
    if (found == header.columns.end()) return Index{0};
    const auto index = found->second;
    return count_in(index < cells.size() ? cells[index] : "", header.names[index], lines);
  };
  while (auto line = lines.next()) {
    if (line->starts_with('#')) continue;
    // A quoted cell may run over several lines.
    for (record = *line; !split_cells(record, header.separator, cells); record += *line) {
      line = lines.next();
      if (!line || record.size() > (1U << 18)) lines.fail("a quoted cell is never closed");
    }
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    if (cells.empty() || std::ranges::equal(cells, header.names) || is_total(cells[0])) continue;
    if (cells.size() > header.names.size()) {
      lines.fail(fmt::format("{} cells, but the header has {}", cells.size(), header.names.size()));
    }
    sink({count(Column::prompt), count(Column::output)});
  }
}

Cells words_of(std::string_view line) {
  constexpr std::string_view between = " \t,;[]\"";
  Cells words;
  for (auto begin = line.find_first_not_of(between); begin < line.size();) {
    const auto end = std::min(line.find_first_of(between, begin), line.size());
    words.push_back(line.substr(begin, end - begin));
    begin = line.find_first_not_of(between, end);
  }
  return words;
}

// One length a line, or all on one line, or a JSON list.
void read_list(Lines& lines, std::string_view first, const RequestSink& sink) {
  const bool bracketed = trimmed(first).starts_with('[');
  Index rows = 0;
  std::size_t widest = 0;
  for (std::optional line = first; line; line = lines.next()) {
    const auto words = words_of(line->substr(0, line->find('#')));
    if (words.empty()) continue;
    if (words.front().starts_with('{'))
      lines.fail("a list of objects must be all that the file holds");
    widest = std::max(widest, words.size());
    if (++rows > 1 && widest > 1 && !bracketed) {
      lines.fail(fmt::format("several columns, and no header that names one {}", length_columns));
    }
    for (const auto word : words) sink({count_in(word, "length", lines)});
  }
}

void read_json_lines(Lines& lines, std::string_view first, const RequestSink& sink) {
  Request request;
  for (std::optional line = first; line; line = lines.next()) {
    read_json_request(*line, lines, request);
    sink(request);
  }
}

}  // namespace

Column column_of(std::string_view name) {
  static const std::map<std::string, Column> columns = [] {
    std::map<std::string, Column> all{{"hashids", Column::blocks}};
    for (const char* prompt :
         {"contexttokens", "requesttokens", "inputlength", "inputlen", "inputtokens", "promptlen",
          "promptlength", "prompttokens", "numprefilltokens", "contextlength", "seqlen", "seqlens",
          "length", "lengths", "len"}) {
      all[prompt] = Column::prompt;
    }
    for (const char* output : {"generatedtokens", "responsetokens", "outputlength", "outputlen",
                               "outputtokens", "completiontokens", "numdecodetokens"}) {
      all[output] = Column::output;
    }
    return all;
  }();
  const auto found = columns.find(plain(name));
  return found == columns.end() ? Column::other : found->second;
}

void read_requests(const Path& path, const RequestSink& sink) {
  Lines lines(path);
  std::string start(lines.ahead().substr(0, 4096));
  std::erase_if(start, [](unsigned char c) { return std::isspace(c) != 0; });
  if (start.starts_with("[{")) return read_json_list(lines, sink);
  std::string first;
  for (int titles = 0; titles <= max_title_lines; ++titles) {
    const auto line = lines.next();
    if (!line) break;
    if (trimmed(*line).starts_with('{')) return read_json_lines(lines, *line, sink);
    if (const auto header = header_of(*line, lines)) return read_table(lines, *header, sink);
    const auto words = words_of(*line);
    if (words.empty() && !trimmed(*line).starts_with('[')) continue;
    if (line->starts_with('#')) continue;
    // Numbers under a title that is no known header could be anything.
    if (first.empty() && (trimmed(*line).starts_with('[') || parse_real(words.front()))) {
      return read_list(lines, *line, sink);
    }
    if (first.empty()) first = line->substr(0, 100);
  }
  if (first.empty()) return;
  throw BadInput("{} has no length column, such as {}. It begins '{}'", path.string(),
                 length_columns, first);
}

}  // namespace kvgate::harness
