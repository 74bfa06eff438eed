// How long each way of cutting rows would take, in microseconds. The planner asks with the rows'
// lengths. The host asks with their limit, to choose among kernels.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "common/portable.hpp"
#include "split/schedule.hpp"

namespace kvgate::kernels::inline split {

// If whole rows go round the workers in order, some workers end before others. So the busiest one's
// run is cut into slices, each with its own demand on memory.
inline constexpr int kSlices = 8;

// How much of a slice a worker with this load is busy for, from 0 to `heaviest`.
KVGATE_PORTABLE std::int64_t load_in_slice(std::int64_t load, std::int64_t heaviest, int slice) {
  const std::int64_t rest = kSlices * load - slice * heaviest;
  return rest > 0 ? smaller(rest, heaviest) : 0;
}

// All rows together, in tiles. An empty row counts as one.
struct Totals {
  std::int64_t tiles = 0;
  std::int64_t longest = 1;
  std::int64_t heaviest = 1;
  std::array<std::int64_t, kSlices> slices{};  // The sums of load_in_slice().
};

// Dealt rows are laid end to end, each behind this many tiles that stand for starting it.
KVGATE_PORTABLE int start_tiles(const WorkShape& shape) {
  const float tile =
      fmaxf(shape.costs.tile, shape.costs.bus * static_cast<float>(shape.resident_workers));
  return static_cast<int>(fmaxf(rintf(shape.costs.piece / tile), 1));
}

class Estimate {
 public:
  KVGATE_PORTABLE Estimate(const WorkShape& shape, int workers, const Totals& totals)
      : shape_(shape), costs_(shape.costs), workers_(workers), totals_(totals) {}

  // Each worker's stretch of the line of dealt rows.
  KVGATE_PORTABLE std::int64_t quota() const {
    return divide_up(totals_.tiles + std::int64_t{shape_.rows} * start_tiles(shape_), workers_);
  }

  KVGATE_PORTABLE float dealt() const {
    const float starts = real(shape_.rows) / real(workers_);
    const float tiles = real(quota()) - starts * real(start_tiles(shape_));
    return reading(tiles * tile_time(workers_) + starts * costs_.piece, real(totals_.tiles)) +
           merging(real(workers_ + smaller(workers_, shape_.rows)),
                   divide_up(totals_.longest, quota()) + 1);
  }

  // With pieces no longer than those of the longest row, cut in `splits`.
  KVGATE_PORTABLE float uniform(int splits) const {
    const std::int64_t pieces = std::int64_t{shape_.rows} * splits;
    const std::int64_t rounds = divide_up(pieces, workers_);
    const float restarts = real(rounds - 1) * costs_.piece;
    if (splits > 1) {
      const float limit = real(divide_up(totals_.longest, splits));
      return reading(real(rounds) * limit * tile_time(pieces) + restarts, real(totals_.tiles)) +
             merging(real(totals_.tiles) / limit, splits);
    }
    const float slowest = real(totals_.heaviest) * tile_time(pieces) + restarts;
    float time = 0;
    for (const std::int64_t tiles : totals_.slices) time += reading(slowest, real(tiles));
    return time / kSlices;
  }

 private:
  KVGATE_PORTABLE static float real(std::int64_t count) { return static_cast<float>(count); }

  KVGATE_PORTABLE float tile_time(std::int64_t pieces) const {
    return costs_.tile * (pieces > shape_.lone_workers() ? costs_.crowding : 1);
  }

  // Near the point where memory becomes the limit, both limits are felt.
  KVGATE_PORTABLE float reading(float slowest, float tiles) const {
    const float bus = tiles * costs_.bus;
    return sqrtf(hypotf(slowest * slowest, bus * bus));
  }
  KVGATE_PORTABLE float merging(float slots, std::int64_t most_slots) const {
    return most_slots > 1 ? costs_.split + slots * costs_.slot + real(most_slots) * costs_.depth
                          : 0;
  }

  WorkShape shape_;
  Costs costs_;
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

}  // namespace kvgate::kernels::inline split
