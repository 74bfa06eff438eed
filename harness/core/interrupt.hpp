// Ctrl-C and SIGTERM, as an exception in whichever threads are waiting for a worker.
#pragma once

#include <exception>

namespace kvgate::harness {

struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

// From now on the first such signal is noted, and a second one ends the process.
void catch_interrupts();
void throw_if_interrupted();

}  // namespace kvgate::harness
