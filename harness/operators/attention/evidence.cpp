#include "harness/operators/attention/evidence.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvgate::harness {
namespace {

constexpr Index least_threaded_keys = 4096;

double norm(std::span<const double> a) { return std::sqrt(dot(a, a)); }

}  // namespace

double dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double distance(std::span<const double> a, std::span<const double> b, double factor) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += (a[i] - factor * b[i]) * (a[i] - factor * b[i]);
  return std::sqrt(sum);
}

ref::AttentionRow Evidence::ask(ref::Attention attention) const {
  attention.census = false;
  ref::AttentionRow other;
#pragma omp parallel if (attention.keys >= least_threaded_keys)
#pragma omp single
  other = std::move(ref::attend(attention, arithmetic).front());
  return other;
}

bool Evidence::is_near(double distance_to_got, double bound) const {
  const double rounding =
      std::max(bound, norm(answer.bound)) + 2 * ref::unit_roundoff(arithmetic.output) * norm(got);
  return distance_to_got <= std::min({rounding, distance(got, answer.out) / 4, norm(got) / 4});
}

bool Evidence::matches(const ref::AttentionRow& other, double factor) const {
  return is_near(distance(got, other.out, factor), std::abs(factor) * norm(other.bound));
}

}  // namespace kvgate::harness
