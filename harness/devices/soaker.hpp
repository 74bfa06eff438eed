// The loads that test a device, as it does them itself. harness/devices/hardware/soak.hpp judges
// it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "harness/core/hash.hpp"
#include "harness/core/integers.hpp"
#include "harness/devices/collectives.hpp"

namespace kvgate::harness {

constexpr Index soak_tile_bytes = Index{1} << 20;
constexpr Index soak_tile_words = soak_tile_bytes / 8;

// Odd rounds hold the complement, so that every bit of memory is tried as 0 and as 1.
constexpr std::uint64_t soak_word(Index index, Index round) {
  return round % 2 == 0 ? mix(index) : ~mix(index);
}

struct TileReport {
  std::uint64_t digest;       // Of arithmetic on the tile's words.
  std::uint64_t wrong_words;  // Those that were not as written.
  std::uint64_t wrong_word;   // The index of one of them in the whole memory.
  std::uint64_t wrong_bits;   // The bits of that one which differ.
  std::uint32_t unit;         // The multiprocessor or core that did the work.
};

// Matrix products that draw as much power as the device allows.
class PowerLoad {
 public:
  virtual ~PowerLoad() = default;
  // Queues about a tenth of a second of work, and gives its FLOPs.
  virtual double queue() = 0;
  virtual void wait() = 0;
  // Of the last product, which is always the same on a sound device.
  virtual std::uint64_t digest() = 0;
};

// `write` and `work` wait for the device.
class Soaker {
 public:
  virtual ~Soaker() = default;
  // How many units share the tiles in rotation; 0 where kvgate cannot place the work.
  virtual int units() const = 0;
  virtual void write(std::byte* data, Index tiles, Index round) = 0;
  virtual std::vector<TileReport> work(const std::byte* data, Index tiles, Index round) = 0;
  // Null if the device has no such thing.
  virtual std::unique_ptr<PowerLoad> power_load() { return nullptr; }
  virtual std::unique_ptr<Collectives> collectives(int /*ranks*/) { return nullptr; }
};

}  // namespace kvgate::harness
