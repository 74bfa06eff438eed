// Counter-based random numbers. They use no libm, and are the same on every machine.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "harness/core/hash.hpp"
#include "harness/core/integers.hpp"

namespace kvgate::harness {

// A tree of random numbers: stream[request][position][head] is a stream of its own.
class RandomStream {
 public:
  RandomStream(Index seed, std::string_view name)
      : key_(mix(hash_text(name), static_cast<std::uint64_t>(seed))) {}

  RandomStream operator[](Index index) const { return RandomStream(mix(bits(index))); }

  std::uint64_t bits(Index counter = 0) const {
    return mix(key_ + static_cast<std::uint64_t>(counter) * 0x9e3779b97f4a7c15);
  }
  // From 0 to just below `limit`.
  Index below(Index limit, Index counter = 0) const {
    return static_cast<Index>(bits(counter) >> 1) % limit;
  }
  double uniform(Index counter = 0) const {
    return static_cast<double>(bits(counter) >> 11) * 0x1p-53;
  }
  double normal(Index counter = 0) const;

 private:
  explicit RandomStream(std::uint64_t key) : key_(key) {}

  std::uint64_t key_;
};

constexpr Index level_count = 4096;

// Evenly spaced quantiles of the standard normal distribution, in rising order.
const std::array<double, level_count>& normal_levels();

template <class Range>
void shuffle(Range& items, const RandomStream& stream) {
  for (Index i = std::ssize(items) - 1; i > 0; --i) {
    std::swap(items[i], items[stream.below(i + 1, i)]);
  }
}

}  // namespace kvgate::harness
