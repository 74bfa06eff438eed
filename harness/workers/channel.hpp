// Lines of text over the socket between kvgate and one worker.
#pragma once

#include <optional>
#include <string>

namespace kvgate::harness {

// The worker's end, and the variable that tells a program that it is a worker.
constexpr int worker_socket = 3;
constexpr const char* worker_variable = "KVGATE_WORKER";

// Does not own the socket.
class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}

  // Does nothing if the other side has gone: the next receive says so.
  void send(std::string line) const;
  // Whether receive has something to read, after waiting at most this long.
  bool ready(int milliseconds) const;
  // Nothing if the other side has gone.
  std::optional<std::string> receive();

 private:
  int socket_;
  std::string received_;
};

}  // namespace kvgate::harness
