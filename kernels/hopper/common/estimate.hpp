// How long each way of cutting rows would take, in microseconds. The planner asks with the rows'
// lengths. The host asks with their limit, to choose among kernels.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/portable.hpp"
#include "hopper/common/schedule.hpp"

namespace kvgate::kernels::hopper {

// All rows together, in tiles. An empty row counts as one.
struct Totals {
  std::int64_t tiles = 0;
  std::int64_t longest = 1;
  std::int64_t heaviest = 1;  // Of any worker, if whole rows go round them in order.
};

class Estimate {
 public:
  KVGATE_PORTABLE Estimate(const WorkShape& shape, int workers, Totals totals)
      : costs_(shape.costs), rows_(shape.rows), workers_(workers), totals_(totals) {}

  // Dealt rows are laid end to end, each behind this many tiles that stand for starting it.
  KVGATE_PORTABLE static int start_tiles(const Costs& costs) {
    return static_cast<int>(fmaxf(rintf(costs.piece / costs.tile), 1));
  }
  // Each worker's stretch of that line.
  KVGATE_PORTABLE std::int64_t quota() const {
    return divide_up(totals_.tiles + std::int64_t{rows_} * start_tiles(costs_), workers_);
  }

  KVGATE_PORTABLE float dealt() const {
    // Workers that change rows in mid-run do so at the same time, and leave memory idle.
    constexpr float kStalls = 1.03f;
    return reading(real(quota()) * costs_.tile, 1) * kStalls +
           merging(real(workers_ + smaller(workers_, rows_)), divide_up(totals_.longest, quota()) + 1);
  }

  // With pieces no longer than those of the longest row, cut in `splits`.
  KVGATE_PORTABLE float uniform(int splits) const {
    const std::int64_t rounds = divide_up(std::int64_t{rows_} * splits, workers_);
    if (rounds == 1 || splits > 1) {
      const float limit = real(divide_up(totals_.longest, splits));
      return reading(real(rounds) * (limit * costs_.tile + costs_.piece) - costs_.piece, 1) +
             merging(real(totals_.tiles) / limit, splits);
    }

    // The last round may leave too few workers to keep memory busy.
    const float last = real(totals_.tiles) / real(rows_) * costs_.tile + costs_.piece;
    const float share = real(rows_ - (rounds - 1) * workers_) / real(rows_);
    const float slowest = real(totals_.heaviest) * costs_.tile + real(rounds - 1) * costs_.piece;
    return reading(slowest - last, 1 - share) + reading(last, share);
  }

 private:
  KVGATE_PORTABLE static float real(std::int64_t count) { return static_cast<float>(count); }

  // Of this share of the tiles. Near the point where memory becomes the limit, both are felt.
  KVGATE_PORTABLE float reading(float slowest, float share) const {
    const float bus = share * real(totals_.tiles) * costs_.bus;
    return sqrtf(hypotf(slowest * slowest, bus * bus));
  }
  KVGATE_PORTABLE float merging(float slots, std::int64_t most_slots) const {
    return most_slots > 1 ? costs_.split + slots * costs_.slot + real(most_slots) * costs_.depth : 0;
  }

  Costs costs_;
  int rows_;
  int workers_;
  Totals totals_;
};

// The batches that the host tries: every row as long as it can be, or only one.
enum class Filling { full, lone };

struct Forecast {
  float whole;  // If no row is split.
  float best;
};

Forecast forecast(const WorkShape& shape, Filling filling);

}  // namespace kvgate::kernels::hopper
