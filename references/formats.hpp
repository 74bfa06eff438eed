// The number formats of decode kernels, and exact conversions between them and double.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace kvgate::ref {

using Index = std::int64_t;

// A code of int4 is its value plus 8.
enum class Format { fp32, fp16, bf16, e4m3, e5m2, e4m3_fnuz, ue8m0, e2m1, int8, int4 };

std::string_view name_of(Format format);
Index bits_of(Format format);
// Here a code of 4 bits has a byte to itself; a cache packs them.
inline Index bytes_of(Format format) { return (bits_of(format) + 7) / 8; }
bool has_nan(Format format);
// The largest finite value.
double largest(Format format);
// The largest relative error of rounding a value in the normal range.
double unit_roundoff(Format format);
// The largest absolute error of rounding a value below it: half the smallest subnormal.
double underflow_error(Format format);

double decode(Format format, std::uint32_t code);
// To the nearest, ties to even. A finite value saturates, as does an infinity that the format
// lacks. UE8M0 holds scales, and so rounds up. int8 rounds ties away from zero, and int4 up.
std::uint32_t encode(Format format, double value);
inline double round_to(Format format, double value) {
  return decode(format, encode(format, value));
}

// Memory is little-endian, and need not be aligned.
std::uint32_t load_code(Format format, const std::byte* from);
void store_code(Format format, std::uint32_t code, std::byte* to);
inline double load(Format format, const std::byte* from) {
  return decode(format, load_code(format, from));
}
inline void store(Format format, double value, std::byte* to) {
  store_code(format, encode(format, value), to);
}
// Consecutive values, each multiplied by `scale`.
void load_row(Format format, const std::byte* from, std::span<double> to, double scale = 1);

}  // namespace kvgate::ref
