// A problem's buffers end to end, in device memory that other processes can open.
#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/launch/launch.hpp"

namespace kvgate::harness {

class SharedInputs {
 public:
  // The offset of each buffer, and last the size of the whole.
  static std::vector<Index> offsets_of(const Problem& layout);

  // Each gives nothing if the device will not share memory.
  static std::optional<SharedInputs> make(Device& device, const Problem& layout);
  static std::optional<SharedInputs> open(Device& device, const Problem& layout,
                                          const std::string& handle);

  const std::string& handle() const { return memory_.handle; }

  // From the host: every buffer, or those of one role.
  void put(const Problem& problem, std::optional<Role> only = {}) const;
  // The problem, with the buffers of these roles in host memory of their own.
  Problem get(Problem problem, std::initializer_list<Role> roles) const;
  // Copies the buffers that the launch's problem does not have on the host.
  void deliver(Launch& launch) const;

 private:
  SharedInputs(Device& device, SharedMemory memory, std::vector<Index> offsets)
      : device_(&device), memory_(std::move(memory)), offsets_(std::move(offsets)) {}

  std::byte* at(std::size_t buffer) const { return memory_.data.get() + offsets_.at(buffer); }

  Device* device_;
  SharedMemory memory_;
  std::vector<Index> offsets_;
};

}  // namespace kvgate::harness
