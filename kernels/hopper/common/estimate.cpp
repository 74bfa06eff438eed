#include "hopper/common/estimate.hpp"

#include <algorithm>

namespace kvgate::kernels::hopper {

Forecast forecast(const WorkShape& shape, Filling filling) {
  if (shape.rows == 0) return {};
  const Schedule schedule(shape, nullptr);
  const std::int64_t longest = std::max<std::int64_t>(shape.most_tiles, 1);
  const std::int64_t other = filling == Filling::full ? longest : 1;
  const std::int64_t rounds = divide_up(shape.rows, shape.resident_workers);
  const Estimate estimate(shape, shape.resident_workers,
                          {longest + (shape.rows - 1) * other, longest, longest + (rounds - 1) * other});
  const float whole = estimate.uniform(1);
  if (shape.forced_splits > 0) return {whole, estimate.uniform(schedule.splits)};

  // This runs for every launch, so it tries only some of the planner's choices.
  float best = schedule.may_deal ? std::min(whole, estimate.dealt()) : whole;
  for (int splits = schedule.splits; splits > 1; splits = splits * 2 / 3)
    best = std::min(best, estimate.uniform(splits));
  return {whole, best};
}

}  // namespace kvgate::kernels::hopper
