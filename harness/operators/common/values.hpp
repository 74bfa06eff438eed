// Rows of random numbers, drawn straight into a storage format through a table of codes.
#pragma once

#include <array>
#include <cstdint>

#include "harness/tensors/elements.hpp"
#include "harness/tensors/random.hpp"

namespace kvgate::harness {

enum class Draw {
  normal,
  integers,  // From -3 to 3.
  steps,     // Differences of random bits, so that any run of rows sums to -1, 0 or 1.
  codes,     // Each column keeps one FP8 magnitude, so that small codes are not drowned by large.
};

struct Distribution {
  Draw draw = Draw::normal;
  double mean = 0;
  double deviation = 1;

  // Whether sums of its values are exact, provided that their scales are powers of two.
  bool exact() const { return draw == Draw::integers || draw == Draw::steps; }
  // Roughly, unless the draw is normal.
  double root_mean_square() const;
  bool operator==(const Distribution&) const = default;
};

// How a tensor is quantised if it is FP8. Each has its own, so that their scales differ.
struct Quantiser {
  double peak;         // The largest stored magnitude.
  double exact_scale;  // The scale under an exact distribution.
  bool power_of_two = false;
};
constexpr Quantiser q_quantiser{110, 0.5};
constexpr Quantiser k_quantiser{150, 0.25};
constexpr Quantiser v_quantiser{210, 2};

struct RowSource {
  RandomStream stream;
  RandomStream next = stream;  // That of the next position; only Draw::steps reads it.
  Index head = 0;
};

class Values {
 public:
  Values(const Distribution& distribution, Format format, const Quantiser& quantiser);

  // Writes the row's values from `first`, a multiple of 4, on. Two Values with a normal
  // distribution write multiples of one another from one source.
  void write(const RowSource& source, Index first, Index count, std::byte* to) const;

  // Scales near to the one that gives the distribution, which differ from head to head, or from
  // one group of a token's values to the next.
  void write_scales(const Problem& problem, const Tensor& scales) const;
  double group_scale(const RandomStream& stream, Index group) const;
  double scale() const { return scale_; }

 private:
  double head_scale(Index head) const;
  template <class Code>
  void write_codes(const RowSource& source, Index first, Index count, Code* to) const;

  Distribution distribution_;
  Format format_;
  bool power_of_two_;
  double scale_ = 1;
  std::array<std::uint16_t, level_count> codes_{};
};

}  // namespace kvgate::harness
