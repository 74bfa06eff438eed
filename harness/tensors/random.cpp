#include "harness/tensors/random.hpp"

namespace kvgate::harness {
namespace {

// Walks up the density in small steps, each of which multiplies it by a factor that itself decays.
std::array<double, level_count> make_normal_levels() {
  constexpr double step = 0x1p-12;
  constexpr double square = step * step;
  constexpr double decay = 1 - square + square * square / 2;  // exp(-step^2)
  std::array<double, level_count> levels{};
  double density = 0.3989422804014327 * (1 - square / 8);  // In the middle of the step from x.
  double factor = decay;
  double x = 0;
  double mass = 0;
  for (Index i = 0; i < level_count / 2; ++i) {
    const double wanted = (static_cast<double>(i) + 0.5) / level_count;
    while (mass + density * step < wanted) {
      x += step;
      mass += density * step;
      density *= factor;
      factor *= decay;
    }
    levels[level_count / 2 + i] = x + (wanted - mass) / density;
    levels[level_count / 2 - 1 - i] = -levels[level_count / 2 + i];
  }
  return levels;
}

}  // namespace

const std::array<double, level_count>& normal_levels() {
  static const auto levels = make_normal_levels();
  return levels;
}

double RandomStream::normal(Index counter) const {
  return normal_levels()[below(level_count, counter)];
}

}  // namespace kvgate::harness
