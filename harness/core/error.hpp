// The errors that end a command or a case, each with its own meaning for the user.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace kvgate::harness {

template <class Tag>
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Something that the user gave is wrong: exit status 2.
using BadInput = Error<struct BadInputTag>;

// Something that the user asked for cannot run here: `not_run`, and exit status 3.
using CannotRun = Error<struct CannotRunTag>;

// The kernel does not implement this case, or lacks an ability that the check needs.
using NotSupported = Error<struct NotSupportedTag>;

// The device can no longer be used by this process, as after an illegal access.
using DeviceFault = Error<struct DeviceFaultTag>;

// A kernel's library is there, but it cannot be loaded: earlier results of it no longer hold.
struct CannotLoad : BadInput {
  using BadInput::BadInput;
};

// The machine has no such device at all, rather than one that cannot be used.
struct NoDevice : CannotRun {
  using CannotRun::CannotRun;
};

// The device is lost through no fault of the kernel.
struct HardwareFault : DeviceFault {
  using DeviceFault::DeviceFault;
};

}  // namespace kvgate::harness
