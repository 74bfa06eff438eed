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

}  // namespace kvgate::harness
