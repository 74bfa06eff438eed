// Rows of FP32 values, and the two matrix products that the CPU kernels are made of.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "common/runs.hpp"

namespace kvgate::kernels::cpu {

inline constexpr int lanes = 8;       // Floats in a vector register.
inline constexpr int unroll = 4;      // Independent sums, to hide the latency of an addition.
inline constexpr int tile_keys = 32;  // Few enough that a decoded tile stays in cache.

using PerKey = std::array<float, tile_keys>;

// Rows are padded with zeros to whole vectors, so that no loop needs a remainder.
class Tile {
 public:
  Tile(int rows, int dim)
      : width_(static_cast<int>(divide_up(dim, lanes * unroll)) * lanes * unroll),
        values_(static_cast<std::size_t>(rows) * width_) {}

  int width() const { return width_; }
  float* operator[](int row) { return values_.data() + row * width_; }
  const float* operator[](int row) const { return values_.data() + row * width_; }

 private:
  int width_;
  std::vector<float> values_;
};

inline void decode(const Run& run, float* values) {
  if (run.coding != Coding::floats) {
    for (int i = 0; i < run.count; ++i) values[i] = value_of(run, i);
    return;
  }
  with_format(run.dtype, [&](auto format) {
    const auto* codes = reinterpret_cast<const typename decltype(format)::Code*>(run.data);
    const float scale = run.scale;
#pragma omp simd
    for (int i = 0; i < run.count; ++i) values[i] = format.decode(codes[i]) * scale;
  });
}

// Decodes a row that `run_at(d)` gives piece by piece.
template <class RunAt>
void decode_row(int dim, const RunAt& run_at, float* values) {
  for (int d = 0; d < dim;) {
    const Run run = run_at(d);
    decode(run, values + d);
    d += run.count;
  }
}

// The dot products of q with the first `count` keys.
inline void dot_keys(const float* q, const Tile& keys, int count, PerKey& dots) {
  for (int first = 0; first < count; first += unroll) {
    float sums[unroll][lanes] = {};
    for (int d = 0; d < keys.width(); d += lanes) {
      for (int key = 0; key < unroll; ++key) {
        const float* k = keys[first + key] + d;
#pragma omp simd
        for (int lane = 0; lane < lanes; ++lane) sums[key][lane] += q[d + lane] * k[lane];
      }
    }
    for (int key = 0; key < unroll; ++key) {
      const float* s = sums[key];
      dots[first + key] = ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
    }
  }
}

// sums = keep * sums + the weighted first `count` rows of `values`, over `dim` columns.
inline void add_weighted(const PerKey& weights, const Tile& values, int count, int dim, float keep,
                         float* sums) {
  constexpr int columns = lanes * unroll;
  for (int d = 0; d < dim; d += columns) {
    float added[columns] = {};
    for (int key = 0; key < count; ++key) {
      const float* v = values[key] + d;
#pragma omp simd
      for (int i = 0; i < columns; ++i) added[i] += weights[key] * v[i];
    }
#pragma omp simd
    for (int i = 0; i < columns; ++i) sums[d + i] = keep * sums[d + i] + added[i];
  }
}

}  // namespace kvgate::kernels::cpu
