// The work of a soak, as a device does it. harness/devices/hardware/soak.hpp judges it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "harness/core/hash.hpp"
#include "harness/core/integers.hpp"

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

// Both functions wait for the device.
class Soaker {
 public:
  virtual ~Soaker() = default;
  // How many units share the tiles in rotation; 0 where kvgate cannot place the work.
  virtual int units() const = 0;
  virtual void write(std::byte* data, Index tiles, Index round) = 0;
  virtual std::vector<TileReport> work(const std::byte* data, Index tiles, Index round) = 0;
};

}  // namespace kvgate::harness
