// All the guarded memory of a worker, and which logical device may touch it.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "harness/devices/memory/allocation.hpp"

namespace kvgate::harness {

class Arena {
 public:
  explicit Arena(Device& device) : device_(device) {}

  // Applies to what is allocated from now on, and starts a new list of traps.
  void set_guarding(Guarding guarding);
  const Guarding& guarding() const { return guarding_; }
  // Those that guard pages would have set since then.
  const std::vector<Trap>& traps() const { return traps_; }

  // Queued work must have ended before the last reference is dropped.
  std::shared_ptr<Allocation> allocate(AllocationRequest request);
  // Buffers that start as these host images (or null), with one wait for them all.
  std::vector<std::shared_ptr<Allocation>> allocate_loaded(
      const std::vector<std::pair<AllocationRequest, const std::byte*>>& buffers);
  // For memory that a kernel frees: its addresses are not used again for a while.
  void retire(std::shared_ptr<Allocation> allocation);
  // The allocation that holds this address, or null.
  std::shared_ptr<Allocation> find(const void* pointer) const;

  // Revokes the memory of every logical device but this one; with none, gives it all back. Waits
  // for queued work first, if anything changes.
  void isolate(std::optional<int> device);
  std::optional<int> isolated() const { return isolated_; }

 private:
  // Notes the trap, and says whether it is to be set.
  bool arm(const AllocationRequest& request, Trap::Kind kind);
  std::vector<std::shared_ptr<Allocation>> live() const;

  Device& device_;
  RegionPool pool_{device_};
  Guarding guarding_;
  std::vector<Trap> traps_;
  std::vector<std::weak_ptr<Allocation>> allocations_;
  std::deque<std::shared_ptr<Allocation>> retired_;
  std::optional<int> isolated_;
};

}  // namespace kvgate::harness
