#include "harness/devices/memory/arena.hpp"

#include <algorithm>
#include <utility>

#include "harness/core/error.hpp"

namespace kvgate::harness {
namespace {

constexpr std::size_t max_retired = 64;

}  // namespace

void Arena::set_guarding(Guarding guarding) {
  guarding_ = std::move(guarding);
  traps_.clear();
}

std::shared_ptr<Allocation> Arena::allocate(AllocationRequest request) {
  return allocate_loaded({{std::move(request), nullptr}}).front();
}

std::vector<std::shared_ptr<Allocation>> Arena::allocate_loaded(
    const std::vector<std::pair<AllocationRequest, const std::byte*>>& buffers) {
  std::erase_if(allocations_, [](const auto& held) { return held.expired(); });
  std::vector<std::shared_ptr<Allocation>> made;
  // Queued writes must not outlive their memory, even if a later buffer finds no room.
  try {
    for (const auto& [request, host] : buffers) {
      arm(request, Trap::Kind::end);
      arm(request, Trap::Kind::start);
      made.push_back(std::make_shared<Allocation>(device_, pool_, request, guarding_));
      if (host != nullptr) made.back()->queue_write(host);
    }
  } catch (const CannotRun&) {
    device_.synchronize_all();
    throw;
  }
  for (const auto& allocation : made) {
    allocation->settle();
    const auto& request = allocation->request();
    if (isolated_ && request.device != *isolated_) {
      allocation->set_revoked(arm(request, Trap::Kind::other_device));
    }
    allocations_.push_back(allocation);
  }
  return made;
}

void Arena::retire(std::shared_ptr<Allocation> allocation) {
  if (arm(allocation->request(), Trap::Kind::freed)) allocation->unmap();
  retired_.push_back(std::move(allocation));
  if (retired_.size() > max_retired) retired_.pop_front();
}

std::shared_ptr<Allocation> Arena::find(const void* pointer) const {
  for (const auto& allocation : live()) {
    if (allocation->contains(pointer)) return allocation;
  }
  return nullptr;
}

void Arena::isolate(std::optional<int> device) {
  const auto before = std::exchange(isolated_, device);
  if (before == device) return;
  bool waited = false;
  for (const auto& allocation : live()) {
    const auto foreign_to = [&](std::optional<int> launching) {
      return launching && allocation->request().device != *launching;
    };
    if (!foreign_to(before) && !foreign_to(device)) continue;
    if (!std::exchange(waited, true)) device_.synchronize_all();
    allocation->set_revoked(foreign_to(device) &&
                            arm(allocation->request(), Trap::Kind::other_device));
  }
}

bool Arena::arm(const AllocationRequest& request, Trap::Kind kind) {
  const int launching = kind == Trap::Kind::other_device ? isolated_.value_or(0) : 0;
  const Trap trap{request.name, kind, 0, request.bytes, request.device, launching};
  const auto same = [&](const Trap& other) {
    const bool same_devices = other.device == trap.device && other.launching_device == launching;
    return other.buffer == trap.buffer && other.kind == kind &&
           (kind != Trap::Kind::other_device || same_devices);
  };
  if (std::ranges::none_of(traps_, same)) traps_.push_back(trap);
  return guarding_.mode == GuardMode::pages || (guarding_.only && same(*guarding_.only));
}

std::vector<std::shared_ptr<Allocation>> Arena::live() const {
  std::vector<std::shared_ptr<Allocation>> all;
  for (const auto& held : allocations_) {
    if (auto allocation = held.lock()) all.push_back(std::move(allocation));
  }
  return all;
}

}  // namespace kvgate::harness
