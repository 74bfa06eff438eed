// A trace has millions of rows, so they are read as events and never built as documents.
#include <charconv>

#include <istream>
#include "harness/cases/lengths.hpp"
#include "harness/core/error.hpp"
#include "harness/core/json.hpp"
#include "harness/suites/inputs/trace_rows.hpp"

namespace kvgate::harness {
namespace {

class RequestEvents : public nlohmann::json_sax<Json> {
 public:
  RequestEvents(const Lines& lines, Request& request) : lines_(lines), request_(request) {
    begin_row();
  }

  void begin_row() {
    request_.prompt = request_.output = -1;
    request_.blocks.clear();
  }

  const Request& end_row() {
    if (request_.prompt < 0) lines_.fail(fmt::format("no length key, such as {}", length_columns));
    request_.output = std::max<Index>(request_.output, 0);
    return request_;
  }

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
    lines_.fail(fmt::format(
        "expected one JSON object a line, or one list of them; it breaks at column {}", position));
  }

 protected:
  int depth() const { return depth_; }

 private:
  bool count(double value) {
    if (column_ == Column::other) return true;
    if (column_ == Column::blocks) {
      if (depth_ < 2 || value != std::floor(value) || value < 0 || value > 0x1p53)
        lines_.fail(name_ + ": expected a list of integers");
      return request_.blocks.push_back(static_cast<Index>(value)), true;
    }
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

class ListEvents final : public RequestEvents {
 public:
  ListEvents(const Lines& lines, Request& request, const RequestSink& sink)
      : RequestEvents(lines, request), sink_(sink) {}

  bool start_array(std::size_t size) override {
    return depth() == 0 || RequestEvents::start_array(size);
  }
  bool end_array() override { return depth() == 0 || RequestEvents::end_array(); }
  bool end_object() override {
    if (depth() == 1) sink_(end_row()), begin_row();
    return RequestEvents::end_object();
  }

 private:
  const RequestSink& sink_;
};

class Blocks final : public std::streambuf {
 public:
  explicit Blocks(Lines& lines) : lines_(lines) {}

 protected:
  int_type underflow() override {
    block_ = lines_.take_block();
    setg(block_.data(), block_.data(), block_.data() + block_.size());
    return block_.empty() ? traits_type::eof() : traits_type::to_int_type(block_.front());
  }

 private:
  Lines& lines_;
  std::string block_;
};

// Gives the events of the usual row, which has only numbers and lists of integers, ten times as
// fast as the general parser does. It stops, with false, at anything else.
class PlainRow {
 public:
  PlainRow(std::string_view line, RequestEvents& events) : rest_(line), events_(events) {}

  bool read() {
    if (!take('{') || !events_.start_object(0)) return false;
    do {
      if (!key() || !(take('[') ? list() : number<double>())) return false;
    } while (take(','));
    return take('}') && trimmed(rest_).empty();
  }

 private:
  void skip_spaces() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  }

  bool take(char wanted) {
    skip_spaces();
    if (!rest_.starts_with(wanted)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  bool key() {
    if (!take('"')) return false;
    std::string name(rest_.substr(0, rest_.find('"')));
    rest_.remove_prefix(name.size());
    return name.find('\\') == std::string::npos && take('"') && take(':') && events_.key(name);
  }

  template <class Number>
  bool number() {
    skip_spaces();
    Number value{};
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
    if (error != std::errc()) return false;
    rest_ = {end, rest_.end()};
    if constexpr (std::is_integral_v<Number>) return events_.number_integer(value);
    return events_.number_float(value, {});
  }

  bool list() {
    events_.start_array(0);
    do {
      if (!number<Index>()) return false;
    } while (take(','));
    return take(']') && events_.end_array();
  }

  std::string_view rest_;
  RequestEvents& events_;
};

}  // namespace

void read_json_request(std::string_view line, const Lines& lines, Request& request) {
  RequestEvents plain(lines, request);
  if (!PlainRow(line, plain).read()) {
    RequestEvents general(lines, request);
    Json::sax_parse(line, &general);
  }
  plain.end_row();
}

void read_json_list(Lines& lines, const RequestSink& sink) {
  Request request;
  ListEvents events(lines, request, sink);
  Blocks blocks(lines);
  std::istream stream(&blocks);
  Json::sax_parse(stream, &events);
}

}  // namespace kvgate::harness
