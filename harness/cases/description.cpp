#include "harness/cases/description.hpp"

#include <algorithm>

namespace kvgate::harness {
namespace {

template <class Item, class Value, class Member>
const Item* first_with(const std::vector<Item>& items, const Value& value, Member member) {
  const auto found = std::ranges::find(items, value, member);
  return found == items.end() ? nullptr : &*found;
}

}  // namespace

std::optional<std::size_t> TensorSpec::dim_of(const std::string& axis) const {
  const auto words = split(dims, ' ');
  for (std::size_t dim = 0; dim < words.size(); ++dim) {
    const bool product = words[dim].find_first_of("+-/") == std::string::npos;
    if (product && split(words[dim], '*').front() == axis) return dim;
  }
  return std::nullopt;
}

const Axis* Description::axis(AxisRole role) const { return first_with(axes, role, &Axis::role); }

const TensorSpec* Description::tensor(TensorRole role) const {
  return first_with(tensors, role, &TensorSpec::role);
}

const TensorSpec* Description::tensor(const std::string& name) const {
  return first_with(tensors, name, &TensorSpec::name);
}

void Description::drop_unreachable() {
  std::erase_if(features, [&](const Feature& feature) {
    return std::ranges::any_of(feature.example, [&](const auto& pair) {
      const auto axis = std::ranges::find(axes, pair.first, &Axis::name);
      return axis == axes.end() || !axis->takes(pair.second);
    });
  });
  std::erase_if(tensors, [&](const TensorSpec& tensor) {
    return !tensor.when.empty() && std::ranges::count(features, tensor.when, &Feature::name) == 0;
  });
}

std::vector<std::string> Description::outputs() const {
  std::vector<std::string> names;
  for (const auto& spec : tensors) {
    if (spec.role == TensorRole::output) names.push_back(spec.name);
  }
  return names;
}

}  // namespace kvgate::harness
