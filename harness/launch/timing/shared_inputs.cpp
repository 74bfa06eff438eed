#include "harness/launch/timing/shared_inputs.hpp"

#include <algorithm>

namespace kvgate::harness {
namespace {

constexpr Index alignment = 256;

Stream stream_of(Device& device) { return device.stream(0, Device::transfer_stream); }

}  // namespace

std::vector<Index> SharedInputs::offsets_of(const Problem& layout) {
  std::vector<Index> offsets{0};
  for (const auto& buffer : layout.buffers) {
    offsets.push_back(round_up(offsets.back() + buffer.bytes, alignment));
  }
  return offsets;
}

std::optional<SharedInputs> SharedInputs::make(Device& device, const Problem& layout) {
  auto offsets = offsets_of(layout);
  auto memory = device.allocate_shared(offsets.back());
  if (!memory.data) return std::nullopt;
  return SharedInputs(device, std::move(memory), std::move(offsets));
}

std::optional<SharedInputs> SharedInputs::open(Device& device, const Problem& layout,
                                               const std::string& handle) {
  if (handle.empty()) return std::nullopt;
  auto offsets = offsets_of(layout);
  auto data = device.open_shared(handle, offsets.back());
  if (!data) return std::nullopt;
  return SharedInputs(device, {std::move(data), handle}, std::move(offsets));
}

void SharedInputs::put(const Problem& problem, std::optional<Role> only) const {
  for (std::size_t index = 0; index < problem.buffers.size(); ++index) {
    const auto& buffer = problem.buffers[index];
    if (only && buffer.role != only) continue;
    device_->copy(stream_of(*device_), at(index), buffer.host.get(), buffer.bytes);
  }
  device_->synchronize(stream_of(*device_));
}

Problem SharedInputs::get(Problem problem, std::initializer_list<Role> roles) const {
  for (std::size_t index = 0; index < problem.buffers.size(); ++index) {
    auto& buffer = problem.buffers[index];
    if (std::ranges::count(roles, buffer.role) == 0) continue;
    buffer.allocate();
    device_->copy(stream_of(*device_), buffer.host.get(), at(index), buffer.bytes);
  }
  device_->synchronize(stream_of(*device_));
  return problem;
}

void SharedInputs::deliver(Launch& launch) const {
  const auto& buffers = launch.problem().buffers;
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    if (!buffers[index].host) launch.allocation(index).queue_write(at(index));
  }
  for (std::size_t index = 0; index < buffers.size(); ++index) launch.allocation(index).settle();
}

}  // namespace kvgate::harness
