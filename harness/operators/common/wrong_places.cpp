#include "harness/operators/common/wrong_places.hpp"

#include <fmt/core.h>

#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

constexpr std::size_t most_ranges = 4;

std::vector<std::string> ranges_of(const std::set<Index>& indices) {
  std::vector<std::string> ranges;
  Index first = 0;
  for (const Index index : indices) {
    if (!indices.contains(index - 1)) first = index;
    if (indices.contains(index + 1)) continue;
    ranges.push_back(first == index ? std::to_string(index) : fmt::format("{}-{}", first, index));
  }
  return ranges;
}

}  // namespace

void WrongPlaces::add(std::initializer_list<Index> place) {
  for (std::size_t axis = 0; axis < wrong_.size(); ++axis) wrong_[axis].insert(place.begin()[axis]);
}

std::string WrongPlaces::describe() const {
  std::vector<std::string> parts;
  for (std::size_t axis = 0; axis < wrong_.size(); ++axis) {
    const auto& [name, size] = axes_[axis];
    const auto ranges = ranges_of(wrong_[axis]);
    const Index wrong = std::ssize(wrong_[axis]);
    const bool nearly_all = ranges.size() > 1 && 4 * wrong > 3 * size;
    if (wrong == size || nearly_all || ranges.size() > most_ranges) continue;
    parts.push_back(name + (wrong_[axis].size() > 1 ? "s " : " ") + join(ranges, ", "));
  }
  return join(parts, "; ");
}

}  // namespace kvgate::harness
