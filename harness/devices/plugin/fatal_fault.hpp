// A memory fault that comes back from no call, because the device's runtime ends the process for
// it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace kvgate::harness {

struct FatalFault {
  std::uint64_t address;
  bool exact;
  bool hardware;  // The memory failed, and not the kernel.
  std::string reason;
};

// The handler runs on any thread, and may end the process in its own way.
void on_fatal_fault(std::function<void(const FatalFault&)> handler);

// Calls the handler. Then a kernel's fault ends the process as the host's own would, by SIGSEGV.
void report_fatal_fault(const FatalFault& fault);

}  // namespace kvgate::harness
