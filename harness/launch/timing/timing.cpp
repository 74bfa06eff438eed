#include "harness/launch/timing/timing.hpp"

#include <cmath>
#include <numeric>
#include "references/student.hpp"

namespace kvgate::harness {
namespace {

std::vector<double> observations(const Timing& timing) {
  if (timing.samples.size() == 1) return timing.samples.front();
  std::vector<double> medians(timing.samples.size());
  std::ranges::transform(timing.samples, medians.begin(), median);
  return medians;
}

}  // namespace

double Timing::median_us() const {
  std::vector<double> all;
  for (const auto& worker : samples) all.insert(all.end(), worker.begin(), worker.end());
  return median(all);
}

Ratio time_ratio(const Timing& other, const Timing& subject) {
  const auto above = observations(other);
  const auto below = observations(subject);
  std::vector<double> logs(std::min(above.size(), below.size()));
  for (std::size_t i = 0; i < logs.size(); ++i) logs[i] = std::log(above[i] / below[i]);
  const double value = other.median_us() / subject.median_us();
  if (logs.size() < 2) return {value, 0, INFINITY};
  const auto count = static_cast<double>(logs.size());
  const double mean = std::accumulate(logs.begin(), logs.end(), 0.0) / count;
  double squares = 0;
  for (const double log : logs) squares += (log - mean) * (log - mean);
  const double spread =
      std::exp(ref::student_t(0.95, count - 1) * std::sqrt(squares / (count - 1) / count));
  return {value, value / spread, value * spread};
}

}  // namespace kvgate::harness
