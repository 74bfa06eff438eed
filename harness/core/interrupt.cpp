#include "harness/core/interrupt.hpp"

#include <atomic>
#include <csignal>

namespace kvgate::harness {
namespace {

std::atomic<bool> interrupted = false;

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

void throw_if_interrupted() {
  if (interrupted) throw Interrupted();
}

}  // namespace kvgate::harness
