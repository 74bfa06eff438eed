// Finds which buffer an illegal access was to, on which side and how far out. CUDA does not report
// the address, so the check is run again with canaries, and then with one guard at a time.
#pragma once

#include <functional>
#include <optional>

#include "harness/workers/worker.hpp"

namespace kvgate::harness {

struct TraceRequest {
  Worker& worker;
  const Case& c;
  std::string check;
  std::optional<Trap> likely;      // Tried first.
  std::function<void()> on_fault;  // Called each time that the trace loses a worker.
};

struct Trace {
  std::optional<Finding> finding = {};  // Nothing if no guard explains the access.
  std::optional<Trap> trap = {};
  bool faults_unguarded = false;  // It also faults with a mebibyte of room around every buffer.
};

Trace trace_fault(const TraceRequest& request);

}  // namespace kvgate::harness
