// ROCm reports a GPU's memory fault to no caller. It prints one line, and aborts the process:
//
//   Memory access fault by GPU node-1 (Agent handle: 0x55c1) on address 0x7f2c000. Reason: Page not
//   present or supervisor privilege.
#pragma once

#include <optional>
#include <string>

#include "kvgate/device.h"

namespace kvgate::hip {

// Nothing for any other line. The result's `reason` points into the line, which it shortens.
std::optional<kvgate_fault> read_fault_message(std::string& line);

// From now on, every line that the process prints to C's stderr is read on its way out.
void watch_fault_messages(kvgate_fault_handler handler, void* context);

}  // namespace kvgate::hip
