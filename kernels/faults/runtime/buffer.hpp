#pragma once

#include <cstddef>

#include "faults/runtime/team.hpp"
#include "kvgate/kernel.hpp"

namespace KVGATE_FAULTS {

// Memory that a kernel keeps between calls.
class Buffer {
 public:
  explicit Buffer(Host host) : host_(host) {}
  ~Buffer() { release(); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  bool holds(int device, std::size_t bytes) const {
    return data_ != nullptr && device == device_ && bytes <= bytes_;
  }

  // Moves to new memory unless it holds that much already.
  void reserve(int device, std::size_t bytes) {
    if (holds(device, bytes)) return;
    release();
    data_ = host_.allocate(device, bytes > 0 ? bytes : 1);
    device_ = device;
    bytes_ = bytes;
  }

  void release() {
    if (data_ != nullptr) host_.free(data_);
    data_ = nullptr;
  }

  template <class T = int32_t>
  T* data() const {
    return static_cast<T*>(data_);
  }

 private:
  Host host_;
  void* data_ = nullptr;
  int device_ = 0;
  std::size_t bytes_ = 0;
};

inline constexpr std::size_t workspace_alignment = 256;

inline std::size_t aligned_bytes(std::size_t bytes) {
  return divide_up(bytes, workspace_alignment) * workspace_alignment;
}

// Null in query, where there is no workspace yet.
template <class T>
T* in_workspace(const Call& call, std::size_t offset) {
  auto* bytes = static_cast<std::byte*>(call.workspace());
  return bytes == nullptr ? nullptr : reinterpret_cast<T*>(bytes + offset);
}

}  // namespace KVGATE_FAULTS
