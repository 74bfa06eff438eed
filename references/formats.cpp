#include "references/formats.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

namespace kvgate::ref {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::uint32_t no_nan = ~0U;

struct Layout {
  std::string_view name;
  int bits;
  int mantissa_bits = 0;
  int bias = 0;
  std::uint32_t largest_code = 0;
  std::uint32_t nan_code = no_nan;
  bool has_infinity = false;

  std::uint32_t sign_bit() const { return 1U << (bits - 1); }
};

const Layout& layout_of(Format format) {
  static constexpr std::array<Layout, 10> layouts{
      {{"fp32", 32, 23, 127, 0x7f7fffff, 0x7fc00000, true},
       {"fp16", 16, 10, 15, 0x7bff, 0x7e00, true},
       {"bf16", 16, 7, 127, 0x7f7f, 0x7fc0, true},
       {"e4m3", 8, 3, 7, 0x7e, 0x7f},
       {"e5m2", 8, 2, 15, 0x7b, 0x7e, true},
       {"e4m3_fnuz", 8, 3, 8, 0x7f, 0x80},
       {"ue8m0", 8, 0, 127, 0xfe, 0xff},
       {"e2m1", 4, 1, 1, 7},
       {.name = "int8", .bits = 8, .largest_code = 127},
       {.name = "int4", .bits = 4, .largest_code = 15}}};
  return layouts[static_cast<std::size_t>(format)];
}

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

int exponent_of(double magnitude) {
  return static_cast<int>(std::bit_cast<std::uint64_t>(magnitude) >> 52) - 1023;
}

double decode_magnitude(const Layout& layout, std::uint32_t code) {
  if (code > layout.largest_code) {
    const bool infinite = layout.has_infinity && code == layout.largest_code + 1;
    return infinite ? std::numeric_limits<double>::infinity()
                    : std::numeric_limits<double>::quiet_NaN();
  }
  const std::uint32_t field = std::max(code >> layout.mantissa_bits, 1U);
  const std::uint32_t significand = code - ((field - 1) << layout.mantissa_bits);
  return significand * power_of_two(static_cast<int>(field) - layout.bias - layout.mantissa_bits);
}

std::uint32_t encode_magnitude(const Layout& layout, double magnitude) {
  if (std::isinf(magnitude) && layout.has_infinity) return layout.largest_code + 1;
  if (magnitude >= decode_magnitude(layout, layout.largest_code)) return layout.largest_code;
  const int exponent = std::max(exponent_of(magnitude), 1 - layout.bias);
  const double significand =
      std::nearbyint(magnitude * power_of_two(layout.mantissa_bits - exponent));
  // A significand that rounded up to the next power of two carries into the exponent.
  return (static_cast<std::uint32_t>(exponent + layout.bias - 1) << layout.mantissa_bits) +
         static_cast<std::uint32_t>(significand);
}

std::uint32_t encode_scale(double value) {
  const double scale = std::clamp(value, 0x1p-127, 0x1p127);
  const int exponent = exponent_of(scale);
  return static_cast<std::uint32_t>(exponent + 127 + (scale > power_of_two(exponent) ? 1 : 0));
}

template <Format format>
const float* every_value() {
  static const auto table = [] {
    std::vector<float> values(std::size_t{1} << bits_of(format));
    for (std::uint32_t code = 0; code < values.size(); ++code) {
      values[code] = static_cast<float>(decode(format, code));
    }
    return values;
  }();
  return table.data();
}

template <class Code, class Decode>
void load_each(const std::byte* from, std::span<double> to, double scale, Decode decode_one) {
  for (std::size_t i = 0; i < to.size(); ++i) {
    Code code;
    std::memcpy(&code, from + i * sizeof code, sizeof code);
    to[i] = scale * decode_one(code);
  }
}

template <Format format, class Code = std::uint8_t>
void look_up_each(const std::byte* from, std::span<double> to, double scale) {
  load_each<Code>(from, to, scale, [table = every_value<format>()](Code c) { return table[c]; });
}

}  // namespace

std::string_view name_of(Format format) { return layout_of(format).name; }
Index bits_of(Format format) { return layout_of(format).bits; }
bool has_nan(Format format) { return layout_of(format).nan_code != no_nan; }
double largest(Format format) { return decode(format, layout_of(format).largest_code); }
double unit_roundoff(Format format) { return power_of_two(-1 - layout_of(format).mantissa_bits); }
double underflow_error(Format format) {
  return power_of_two(-layout_of(format).bias - layout_of(format).mantissa_bits);
}

double decode(Format format, std::uint32_t code) {
  const auto& layout = layout_of(format);
  if (code == layout.nan_code) return std::numeric_limits<double>::quiet_NaN();
  if (format == Format::int8) return static_cast<std::int8_t>(code);
  if (format == Format::int4) return static_cast<double>(code) - 8;
  if (format == Format::ue8m0) return power_of_two(static_cast<int>(code) - layout.bias);
  const double magnitude = decode_magnitude(layout, code & ~layout.sign_bit());
  return (code & layout.sign_bit()) != 0 ? -magnitude : magnitude;
}

std::uint32_t encode(Format format, double value) {
  const auto& layout = layout_of(format);
  if (std::isnan(value)) return layout.nan_code;
  if (format == Format::ue8m0) return encode_scale(value);
  if (format == Format::int8) {
    return static_cast<std::uint8_t>(std::lround(std::clamp(value, -128.0, 127.0)));
  }
  if (format == Format::int4) return static_cast<std::uint32_t>(std::clamp(value + 8.5, 0.0, 15.0));
  const std::uint32_t code =
      encode_magnitude(layout, std::abs(value)) | (std::signbit(value) ? layout.sign_bit() : 0);
  // FNUZ spends the code of -0 on NaN.
  return code == layout.nan_code ? 0 : code;
}

std::uint32_t load_code(Format format, const std::byte* from) {
  std::uint32_t code = 0;
  for (Index i = bytes_of(format); i-- > 0;) code = code << 8 | std::to_integer<unsigned>(from[i]);
  return code;
}

void store_code(Format format, std::uint32_t code, std::byte* to) {
  for (Index i = 0; i < bytes_of(format); ++i) to[i] = static_cast<std::byte>(code >> (8 * i));
}

void load_row(Format format, const std::byte* from, std::span<double> to, double scale) {
  switch (format) {
    case Format::fp32:
      return load_each<float>(from, to, scale, [](float value) { return value; });
    case Format::bf16:
      return load_each<std::uint16_t>(
          from, to, scale, [](std::uint32_t code) { return std::bit_cast<float>(code << 16); });
    case Format::fp16:
      return look_up_each<Format::fp16, std::uint16_t>(from, to, scale);
    case Format::e4m3:
      return look_up_each<Format::e4m3>(from, to, scale);
    case Format::e5m2:
      return look_up_each<Format::e5m2>(from, to, scale);
    case Format::e4m3_fnuz:
      return look_up_each<Format::e4m3_fnuz>(from, to, scale);
    case Format::ue8m0:
      return look_up_each<Format::ue8m0>(from, to, scale);
    case Format::e2m1:
      return look_up_each<Format::e2m1>(from, to, scale);
    case Format::int8:
      return look_up_each<Format::int8>(from, to, scale);
    case Format::int4:
      return look_up_each<Format::int4>(from, to, scale);
  }
}

}  // namespace kvgate::ref
