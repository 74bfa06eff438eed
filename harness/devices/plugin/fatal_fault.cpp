#include "harness/devices/plugin/fatal_fault.hpp"

#include <csignal>

namespace kvgate::harness {
namespace {

std::function<void(const FatalFault&)> fatal_fault_handler;

}  // namespace

void on_fatal_fault(std::function<void(const FatalFault&)> handler) {
  fatal_fault_handler = std::move(handler);
}

void report_fatal_fault(const FatalFault& fault) {
  if (fatal_fault_handler) fatal_fault_handler(fault);
  if (fault.hardware) return;

  // A runtime's own threads often block every signal.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGSEGV);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  std::signal(SIGSEGV, SIG_DFL);
  std::raise(SIGSEGV);
}

}  // namespace kvgate::harness
