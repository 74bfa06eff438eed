#include "harness/suites/rungs.hpp"

#include <algorithm>
#include <bit>

#include "harness/core/hash.hpp"

namespace kvgate::harness {
namespace {

constexpr int last_full_octave = 11;
constexpr int draws_for_a_value = 64;

bool is_prime(Index number) {
  for (Index factor = 2; factor * factor <= number; ++factor) {
    if (number % factor == 0) return false;
  }
  return number > 1;
}

// In steps of the axis. It may be of another kind than the rung's, in an octave that has none.
Index propose(const Rung& rung, std::uint64_t bits) {
  const Index top = Index{1} << rung.octave;
  const Index half = top / 2;
  if (rung.kind == Rung::Kind::power || half < 2) return top;
  const auto choice = static_cast<int>(bits % 251);
  Index value = half + static_cast<Index>(bits >> 8) % half;
  if (rung.kind == Rung::Kind::odd) {
    if (choice % 3 < 2) return choice % 3 == 0 ? half + 1 : top - 1;
    while (!is_prime(value)) ++value;
    return value;
  }
  const int zeros =
      rung.kind == Rung::Kind::even ? 1 + choice % 2 : 3 + choice % std::max(rung.octave - 4, 1);
  return (value >> zeros | 1) << zeros;
}

}  // namespace

Rung rung_of(const Axis::Integers& range, Index value) {
  const auto steps = static_cast<std::uint64_t>(value / range.multiple);
  const auto octave = static_cast<int>(std::bit_width(steps - 1));
  if (std::has_single_bit(steps)) return {octave, Rung::Kind::power};
  if (steps % 2 == 1) return {octave, Rung::Kind::odd};
  return {octave, steps % 8 == 0 ? Rung::Kind::round : Rung::Kind::even};
}

std::vector<Rung> rungs_of(const Axis::Integers& range, std::uint64_t seed) {
  using enum Rung::Kind;
  std::vector<Rung> rungs;
  for (int octave = 0; octave <= rung_of(range, range.most).octave; ++octave) {
    const bool turn = (octave + seed) % 2 == 0;
    const bool full = octave <= last_full_octave;
    if (full || turn) rungs.push_back({octave, power});
    if (full || !turn) rungs.push_back({octave, odd});
    if (full && turn) rungs.push_back({octave, even});
    if (full) rungs.push_back({octave, round});
  }
  return rungs;
}

std::optional<Index> draw_value(const Axis::Integers& range, const Rung& rung, std::uint64_t seed) {
  for (int draw = 0; draw < draws_for_a_value; ++draw) {
    const Index value = propose(rung, mix(seed, draw)) * range.multiple;
    if (value >= range.least && value <= range.most && rung_of(range, value) == rung) return value;
  }
  return std::nullopt;
}

}  // namespace kvgate::harness
