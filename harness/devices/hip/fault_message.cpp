#include "harness/devices/hip/fault_message.hpp"

#include <unistd.h>

#include <charconv>
#include <cstdio>
#include <string_view>

namespace kvgate::hip {
namespace {

// No fault's line is longer, and a progress bar may never end its own.
constexpr std::size_t longest_line = 1024;

struct Watcher {
  kvgate_fault_handler handler;
  void* context;
  FILE* original;
  std::string line;
};

// The stream's lock is held, and the thread that prints a fault has yet to abort.
ssize_t pass_on(void* cookie, const char* text, std::size_t bytes) {
  auto& watcher = *static_cast<Watcher*>(cookie);
  const auto written = static_cast<ssize_t>(std::fwrite(text, 1, bytes, watcher.original));
  for (const char c : std::string_view(text, bytes)) {
    if (c != '\n') {
      if (watcher.line.size() == 2 * longest_line) watcher.line.erase(0, longest_line);
      watcher.line += c;
      continue;
    }
    if (const auto fault = read_fault_message(watcher.line))
      watcher.handler(watcher.context, &*fault);
    watcher.line.clear();
  }
  return written;
}

}  // namespace

std::optional<kvgate_fault> read_fault_message(std::string& line) {
  std::size_t at = 0;
  const auto skip_past = [&](std::string_view text) {
    at = line.find(text, at);
    return at != std::string::npos && (at += text.size(), true);
  };
  if (!skip_past("Memory access fault by GPU node-") || !skip_past(" on address ")) return {};

  // A null address is printed as "(nil)".
  kvgate_fault fault{.size = sizeof fault};
  if (line.compare(at, 2, "0x") == 0) {
    std::from_chars(&line[at + 2], line.data() + line.size(), fault.address, 16);
  }
  fault.exact = line.find("(may not be exact address)", at) == std::string::npos;
  if (!skip_past("Reason: ")) return {};
  if (line.ends_with('.')) line.pop_back();
  fault.reason = line.c_str() + at;
  const std::string_view reason = fault.reason;
  fault.hardware = reason.find("ECC failure") != std::string_view::npos;
  return fault;
}

void watch_fault_messages(kvgate_fault_handler handler, void* context) {
  // Both last as long as the process, which prints until its end.
  static auto* const watcher = new Watcher{.original = stderr};
  watcher->handler = handler;
  watcher->context = context;
  if (stderr != watcher->original) return;
  FILE* stream = fopencookie(watcher, "w", {.write = pass_on});
  if (stream == nullptr) return;
  setvbuf(stream, nullptr, _IONBF, 0);
  stream->_fileno = STDERR_FILENO;  // For those who ask fileno(stderr).
  stderr = stream;
}

}  // namespace kvgate::hip
