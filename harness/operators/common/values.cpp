#include "harness/operators/common/values.hpp"

#include <algorithm>
#include <cmath>

namespace kvgate::harness {
namespace {

constexpr Index fp8_magnitudes = 128;
constexpr double largest_code_value = 7;  // Draw::codes, once scaled.

double fp8_scale(const Distribution& distribution, Format format, const Quantiser& quantiser) {
  const double peak = std::abs(distribution.mean) + 4 * distribution.deviation;
  if (distribution.exact() || peak == 0) return quantiser.exact_scale;
  const double scale = distribution.draw == Draw::codes
                           ? largest_code_value / ref::largest(format) * quantiser.peak / 128
                           : peak / (quantiser.peak * std::min(1.0, ref::largest(format) / 240));
  return quantiser.power_of_two ? ref::round_to(Format::ue8m0, scale) : scale;
}

// The lowest bit of `level` is the sign. A 16-bit format holds the values of E4M3.
double code_value(Format format, Index level) {
  if (!ref::has_nan(format)) {
    return ref::decode(format, (level % 2 == 0 ? level / 2 : ~(level / 2)) &
                                   ((Index{1} << ref::bits_of(format)) - 1));
  }
  const Format fp8 = is_fp8(format) ? format : Format::e4m3;
  const double top = ref::largest(fp8);
  const double value = ref::decode(fp8, std::min<Index>(level / 2, ref::encode(fp8, top)));
  return (level % 2 == 0 ? value : -value) * (is_fp8(format) ? 1 : largest_code_value / top);
}

double stored_value(const Distribution& distribution, Format format, double scale, Index level) {
  if (distribution.draw == Draw::integers) return static_cast<double>(level % 7 - 3);
  if (distribution.draw == Draw::steps) return static_cast<double>(level % 3 - 1);
  if (distribution.draw == Draw::codes) return code_value(format, level);
  return (distribution.mean + distribution.deviation * normal_levels()[level]) / scale;
}

// Calls put(i, bit of `a`, bit of `b`) for each of `count` bits of two streams, from `first` on.
template <class Put>
void for_each_bit(const RandomStream& a, const RandomStream& b, Index first, Index count, Put put) {
  for (Index i = 0; i < count;) {
    const Index word = (first + i) / 64;
    std::uint64_t a_bits = a.bits(word) >> (first + i) % 64;
    std::uint64_t b_bits = b.bits(word) >> (first + i) % 64;
    for (const Index end = std::min(count, 64 * (word + 1) - first); i < end; ++i) {
      put(i, a_bits & 1, b_bits & 1);
      a_bits >>= 1;
      b_bits >>= 1;
    }
  }
}

// Four draws from each hash.
template <class Code>
void draw_levels(const std::uint16_t* codes, RandomStream stream, Index first, Index count,
                 Code* to) {
  const auto code = [codes](std::uint64_t bits, Index draw) {
    return static_cast<Code>(codes[(bits >> (16 * draw)) % level_count]);
  };
  Index i = 0;
  for (; i + 4 <= count; i += 4) {
    const std::uint64_t bits = stream.bits((first + i) >> 2);
    to[i] = code(bits, 0);
    to[i + 1] = code(bits, 1);
    to[i + 2] = code(bits, 2);
    to[i + 3] = code(bits, 3);
  }
  for (; i < count; ++i) to[i] = code(stream.bits((first + i) >> 2), i % 4);
}

}  // namespace

double Distribution::root_mean_square() const {
  return draw == Draw::normal ? std::sqrt(mean * mean + deviation * deviation) : 1.5;
}

Values::Values(const Distribution& distribution, Format format, const Quantiser& quantiser)
    : distribution_(distribution), format_(format), power_of_two_(quantiser.power_of_two) {
  if (is_fp8(format)) scale_ = fp8_scale(distribution, format, quantiser);
  for (Index level = 0; level < level_count; ++level) {
    codes_[level] = ref::encode(format, stored_value(distribution, format, scale_, level));
  }
}

template <class Code>
void Values::write_codes(const RowSource& source, Index first, Index count, Code* to) const {
  const std::uint16_t* codes = codes_.data();
  if (distribution_.draw == Draw::steps) {
    for_each_bit(source.stream, source.next, first, count,
                 [=](Index i, Index now, Index next) { to[i] = codes[1 + next - now]; });
  } else if (distribution_.draw == Draw::codes) {
    const Index start = first + source.head * count;
    for_each_bit(source.stream, source.stream, first, count, [=](Index i, Index sign, Index) {
      to[i] = codes[(start + i) * 37 % fp8_magnitudes * 2 + sign];
    });
  } else {
    draw_levels(codes, source.stream, first, count, to);
  }
}

void Values::write(const RowSource& source, Index first, Index count, std::byte* to) const {
  if (is_fp8(format_)) return write_codes(source, first, count, reinterpret_cast<uint8_t*>(to));
  write_codes(source, first, count, reinterpret_cast<std::uint16_t*>(to));
}

void Values::write_scales(const Problem& problem, const Tensor& scales) const {
  for (Index head = 0; head < scales.shape[0]; ++head) {
    *problem.data<float>(scales, {head}) = static_cast<float>(head_scale(head));
  }
}

double Values::head_scale(Index head) const {
  // Dividing a small scale, and multiplying a large one, keeps it away from 1.
  const auto doublings = static_cast<double>(1 << head % 3);
  if (distribution_.exact()) return scale_ < 1 ? scale_ / doublings : scale_ * doublings;
  const auto scatter = static_cast<double>((5 * head + 2) % 8);
  return scale_ * (0.87 + scatter / 32 + static_cast<double>(head) / 8191);
}

double Values::group_scale(const RandomStream& stream, Index group) const {
  // Steps cancel only under one scale.
  if (distribution_.draw == Draw::steps) return scale_;
  if (distribution_.exact() || power_of_two_) return scale_ / (1 << stream.below(2, group));
  return scale_ * (0.6 + 0.8 * stream.uniform(group));
}

}  // namespace kvgate::harness
