// Repeats the same work on much of a device's memory, to find what changes silently.
#pragma once

#include <array>
#include <set>
#include <string>
#include <vector>

#include "harness/devices/hardware/device_buffer.hpp"
#include "harness/devices/soaker.hpp"

namespace kvgate::harness {

class Soak {
 public:
  // Digests of different versions cannot be compared.
  static constexpr int version = 1;
  // The overall digest covers this many, so that it does not depend on how much memory was free.
  static constexpr Index least_tiles = 16;
  // Each of the two patterns is then worked on twice.
  static constexpr Index least_rounds = 4;

  // With no `soaker`, the device's own does the work, or else the host.
  Soak(Device& device, Index bytes, std::unique_ptr<Soaker> soaker = nullptr);

  // A round is one call of each. `verify` says what was corrupted, or nothing.
  void write();
  std::string verify();

  const DeviceBuffer& memory() const { return memory_; }
  Index rounds() const { return round_; }
  int units() const { return soaker_->units(); }
  Index units_seen() const { return std::ssize(units_seen_); }
  // Equal on healthy devices of one model. It needs two rounds.
  std::uint64_t digest() const;

 private:
  std::string compare(const std::vector<TileReport>& first,
                      const std::vector<TileReport>& now) const;

  Index tiles_;
  DeviceBuffer memory_;
  std::unique_ptr<Soaker> soaker_;
  Index round_ = 0;
  std::array<std::vector<TileReport>, 2> first_;  // For each pattern.
  std::set<std::uint32_t> units_seen_;
};

}  // namespace kvgate::harness
