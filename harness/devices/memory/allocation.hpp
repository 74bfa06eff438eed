// One buffer in device memory, with unmapped addresses around it and canaries in any slack.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/devices/device.hpp"
#include "harness/devices/memory/guarding.hpp"
#include "harness/devices/memory/region.hpp"
#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

// A NaN in FP32, FP16, BF16, E4M3 and E5M2, whose halves differ so that no one value overwrites it
// unseen.
constexpr std::uint32_t nan_word = 0xffff7fff;

struct AllocationRequest {
  std::string name;
  Index bytes = 0;
  std::vector<ByteRange> live = {{0, bytes}};
  int device = 0;
  Index alignment = 256;
  Index padding = 0;  // Past the end, and readable.
  Edge edge = Edge::end;
  Index slack = 0;  // Between the buffer and unmapped memory, at that edge.
  bool read_only = false;
  std::uint32_t canary = nan_word;
  std::optional<std::uint32_t> fill = {};  // The word that it starts out full of.
};

class Allocation {
 public:
  // Its first contents are queued, and in place after the next write, fill or settle.
  Allocation(Device& device, RegionPool& pool, AllocationRequest request, const Guarding& guarding);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  const AllocationRequest& request() const { return request_; }
  std::byte* data() const { return data_; }
  bool contains(const void* pointer) const;
  // Whether the device stops a write to it, so that nothing needs comparing afterwards.
  bool write_protected() const { return write_protected_; }

  // These take a host image of the whole buffer, and return when the copy is done.
  void write(const std::byte* host);
  void read(std::byte* host);
  void fill(std::uint32_t word);
  // A write in two halves, so that the writes of many buffers need one wait.
  void queue_write(const std::byte* host);
  void settle();

  // While it is revoked, any access faults.
  void set_revoked(bool revoked);
  bool revoked() const { return revoked_; }
  // Gives the memory back but keeps the addresses, so that a later use of them faults.
  void unmap() { region_->unmap(); }

  // Throws Failure if a canary has changed.
  void check_canaries();

 private:
  struct Window {
    Index begin;  // From the start of the buffer.
    Index end;
  };

  std::byte* writable() { return region_->open_for_writing() + (data_ - region_->begin()); }
  Access resting_access() const;
  Stream transfer_stream() const;
  void fill_range(Index begin, Index end, std::uint32_t word);

  Device& device_;
  AllocationRequest request_;
  std::shared_ptr<Region> region_;
  std::byte* data_ = nullptr;
  std::vector<Window> canaries_;
  bool write_protected_ = false;
  bool revoked_ = false;
};

}  // namespace kvgate::harness
