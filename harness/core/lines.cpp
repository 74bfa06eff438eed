#include "harness/core/lines.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "harness/core/error.hpp"

namespace kvgate::harness {

std::string_view trimmed(std::string_view text) {
  const auto blank = [](char c) { return c == ' ' || c == '\t'; };
  while (!text.empty() && blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && blank(text.back())) text.remove_suffix(1);
  return text;
}

Lines::Lines(const Path& path) : name_(path.string()), file_(open_text(path)) {
  refill();
  if (buffer_.starts_with("\x1f\x8b")) throw BadInput("{} is compressed; unpack it", name_);
  if (buffer_.find('\0') != std::string::npos) {
    throw BadInput("{} is not text; save it as UTF-8", name_);
  }
  if (buffer_.starts_with("\xef\xbb\xbf")) begin_ = 3;
}

bool Lines::refill() {
  constexpr std::size_t block = 1U << 18;
  buffer_.erase(0, std::exchange(begin_, 0));
  const auto kept = buffer_.size();
  if (kept > max_line_bytes) {
    throw BadInput("{}: line {} is longer than the limit of {} MiB", name_, number_ + 1,
                   max_line_bytes >> 20);
  }
  buffer_.resize(kept + block);
  buffer_.resize(kept + std::fread(buffer_.data() + kept, 1, block, file_.get()));
  if (std::ferror(file_.get()) != 0) {
    throw BadInput("cannot read {}: {}", name_, std::strerror(errno));
  }
  return buffer_.size() > kept;
}

std::optional<std::string_view> Lines::next() {
  while (true) {
    const auto rest = std::string_view(buffer_).substr(begin_);
    const auto end = std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; });
    const auto size = static_cast<std::size_t>(end - rest.begin());
    const char ending = end == rest.end() ? '\0' : *end;
    if (ending == '\0' && refill()) continue;
    if (ending == '\0' && size == 0) return std::nullopt;

    const auto line = std::string_view(buffer_).substr(begin_, size);
    begin_ += size + (ending == '\0' ? 0 : 1);
    const bool ends_crlf = after_return_ && size == 0 && ending == '\n';
    after_return_ = ending == '\r';
    if (!ends_crlf) ++number_;
    if (!trimmed(line).empty()) return line;
  }
}

std::string_view Lines::take_block() {
  if (ahead().empty()) refill();
  const auto block = ahead();
  begin_ = buffer_.size();
  return block;
}

std::string Lines::place() const {
  return number_ > 0 ? fmt::format("{}: line {}", name_, number_) : name_;
}

void Lines::fail(const std::string& why) const { throw BadInput("{}: {}", place(), why); }

}  // namespace kvgate::harness
