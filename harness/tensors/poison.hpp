// The `unused` axis: what fills the memory that a result must not depend on.
#pragma once

#include <cstdint>
#include <span>

#include "harness/tensors/elements.hpp"

namespace kvgate::harness {

enum class Unused { nan, zero, huge, plausible };

// A page id or a slot that faults if it is followed.
constexpr std::int32_t wild_index = 2147480000;

// Fills memory with one value of some format.
class Poison {
 public:
  // For NaN, every bit is set where the format allows, so that packed scales are NaN as well.
  static Poison for_input(Unused unused, Format format);
  // Far larger than any real value, and yet no sum of its products overflows FP32.
  static Poison large(Format format);
  // Its NaN has a payload of its own, which tells an unwritten output from a computed NaN.
  static Poison for_output(Unused unused, Format format);
  // For an int32 tensor of indices, of which `valid` is one.
  static Poison for_indices(Unused unused, std::int32_t valid);

  // `bytes` begins at an element.
  void fill(std::span<std::byte> bytes) const;
  // Every live byte of the tensor's buffer.
  void fill(const Problem& problem, const Tensor& tensor) const;

 private:
  Poison(std::uint32_t code, Index bytes);

  std::uint32_t word_;
};

// Poisons each floating-point output.
void poison_outputs(const Problem& problem, Unused unused);

}  // namespace kvgate::harness
