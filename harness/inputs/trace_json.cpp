// A trace has millions of rows, so they are read as events and never built as documents.
#include "harness/cases/lengths.hpp"
#include "harness/core/error.hpp"
#include "harness/core/json.hpp"
#include "harness/inputs/trace_rows.hpp"

namespace kvgate::harness {
namespace {

class RequestEvents final : public nlohmann::json_sax<Json> {
 public:
  RequestEvents(const Lines& lines, Request& request) : lines_(lines), request_(request) {}

  bool key(string_t& name) override {
    if (depth_ > 1) return true;
    column_ = column_of(name);
    if (column_ != Column::other) name_ = name;
    return true;
  }

  bool number_unsigned(number_unsigned_t value) override {
    if (column_ != Column::blocks) return count(static_cast<double>(value));
    request_.blocks.push_back(static_cast<Index>(value));
    return true;
  }
  bool number_integer(number_integer_t value) override {
    return column_ == Column::blocks ? number_unsigned(value) : count(static_cast<double>(value));
  }
  bool number_float(number_float_t value, const string_t& /*text*/) override {
    return count(value);
  }
  bool null() override { return column_ == Column::blocks || count(-1); }
  bool boolean(bool /*value*/) override { return count(-1); }
  bool string(string_t& /*value*/) override { return count(-1); }
  bool binary(binary_t& /*value*/) override { return count(-1); }

  bool start_object(std::size_t /*size*/) override { return ++depth_ > 0; }
  bool start_array(std::size_t /*size*/) override { return ++depth_ > 0; }
  bool end_object() override { return depth_-- > 0; }
  bool end_array() override { return depth_-- > 0; }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::detail::exception& /*error*/) override {
    lines_.fail(fmt::format("expected one JSON object a line; it breaks at column {}", position));
  }

 private:
  bool count(double value) {
    if (column_ == Column::other) return true;
    if (column_ == Column::blocks) lines_.fail(name_ + ": expected a list of integers");
    if (depth_ != 1 || value < 0 || value > max_length || value != std::floor(value)) {
      lines_.fail(fmt::format("{}: expected a number of tokens from 0 to {}", name_, max_length));
    }
    Index& figure = column_ == Column::prompt ? request_.prompt : request_.output;
    if (figure >= 0) lines_.fail(name_ + ": another key of this row gives the same figure");
    figure = static_cast<Index>(value);
    return true;
  }

  const Lines& lines_;
  Request& request_;
  Column column_ = Column::other;
  std::string name_;
  int depth_ = 0;
};

}  // namespace

void read_json_request(std::string_view line, const Lines& lines, Request& request) {
  request.prompt = request.output = -1;
  request.blocks.clear();
  RequestEvents events(lines, request);
  Json::sax_parse(line, &events);
  if (request.prompt < 0) lines.fail(fmt::format("no length key, such as {}", length_columns));
  request.output = std::max<Index>(request.output, 0);
}

}  // namespace kvgate::harness
