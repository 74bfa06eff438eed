// HIP's errors, as exceptions.
#pragma once

#include <hip/hip_runtime_api.h>

#include <stdexcept>
#include <string>

namespace kvgate::hip {

// The device can no longer be used.
struct Lost : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The errors that spoil a context are numbered together, from the illegal address up.
inline void check(hipError_t status, const char* call) {
  if (status == hipSuccess) return;
  static_cast<void>(hipGetLastError());
  const bool lost = (status >= hipErrorIllegalAddress && status <= hipErrorLaunchFailure) ||
                    status == hipErrorECCNotCorrectable || status == hipErrorUnknown;
  if (lost) throw Lost(hipGetErrorString(status));
  throw std::runtime_error(std::string(call) + ": " + hipGetErrorString(status));
}

}  // namespace kvgate::hip

#define KVGATE_HIP(function, ...) ::kvgate::hip::check(function(__VA_ARGS__), #function)
