#include "harness/workers/channel.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace kvgate::harness {

void Channel::send(std::string line) const {
  line += '\n';
  for (std::size_t sent = 0; sent < line.size();) {
    const auto count = ::send(socket_, line.data() + sent, line.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    if (count > 0) sent += count;
  }
}

bool Channel::ready(int milliseconds) const {
  pollfd request{socket_, POLLIN, 0};
  return received_.find('\n') != std::string::npos || poll(&request, 1, milliseconds) > 0;
}

std::optional<std::string> Channel::receive() {
  std::size_t end = received_.find('\n');
  while (end == std::string::npos) {
    std::array<char, 1 << 14> block;
    const auto count = recv(socket_, block.data(), block.size(), 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return std::nullopt;
    received_.append(block.data(), count);
    end = received_.find('\n', received_.size() - count);
  }
  auto line = received_.substr(0, end);
  received_.erase(0, end + 1);
  return line;
}

}  // namespace kvgate::harness
