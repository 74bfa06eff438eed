#include "split/estimate.hpp"

#include <algorithm>

namespace kvgate::kernels::inline split {

namespace {

// The first row is as long as it can be. The others are too, or are empty.
Totals totals_of(const WorkShape& shape, Filling filling) {
  const std::int64_t longest = std::max<std::int64_t>(shape.most_tiles, 1);
  const std::int64_t other = filling == Filling::full ? longest : 1;
  const std::int64_t rounds = divide_up(shape.rows, shape.resident_workers);
  const std::int64_t in_last_round = shape.rows - (rounds - 1) * shape.resident_workers;
  Totals totals{longest + (shape.rows - 1) * other, longest, longest + (rounds - 1) * other};
  for (int slice = 0; slice < kSlices; ++slice) {
    const auto part = [&](std::int64_t load) {
      return load_in_slice(load, totals.heaviest, slice);
    };
    totals.slices.at(slice) = part(totals.heaviest) + (in_last_round - 1) * part(rounds * other) +
                              (shape.resident_workers - in_last_round) * part((rounds - 1) * other);
  }
  return totals;
}

}  // namespace

Forecast forecast(const WorkShape& shape, Filling filling) {
  if (shape.rows == 0) return {};
  const Schedule schedule(shape, nullptr);
  const Estimate estimate(shape, shape.resident_workers, totals_of(shape, filling));
  const float whole = estimate.uniform(1);
  if (shape.forced_splits > 0) return {whole, estimate.uniform(schedule.splits)};

  // This runs for every launch, so it tries only some of the planner's choices.
  float best = schedule.may_deal ? std::min(whole, estimate.dealt()) : whole;
  for (int splits = schedule.splits; splits > 1; splits = splits * 2 / 3)
    best = std::min(best, estimate.uniform(splits));
  return {whole, best};
}

}  // namespace kvgate::kernels::inline split
