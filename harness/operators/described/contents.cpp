#include "harness/operators/described/contents.hpp"

#include <cmath>
#include <cstring>
#include <set>
#include "harness/core/error.hpp"

namespace kvgate::harness {

double load_element(kvgate_dtype dtype, const std::byte* from) {
  if (!is_integer(dtype)) return ref::load(format_of(dtype), from);
  Index bits = 0;
  std::memcpy(&bits, from, element_bytes(dtype));
  return static_cast<double>(dtype == KVGATE_I32 ? static_cast<std::int32_t>(bits) : bits);
}

void store_element(kvgate_dtype dtype, double value, std::byte* to) {
  if (!is_integer(dtype)) return ref::store(format_of(dtype), value, to);
  const auto whole = static_cast<Index>(std::floor(value));
  std::memcpy(to, &whole, element_bytes(dtype));
}

Contents::Contents(const Definition& definition, const Problem& problem)
    : definition_(definition), problem_(problem) {
  const auto spec =
      std::ranges::find(definition.tensors, TensorRole::metadata, &TensorDefinition::role);
  if (spec == definition.tensors.end()) return;
  const Tensor& lengths = problem.tensor(spec->name);
  for (Index request = 0; request < lengths.shape[0]; ++request) {
    lengths_.push_back(
        static_cast<Index>(load_element(lengths.dtype, problem.data(lengths, {request}))));
    longest_ = std::max(longest_, lengths_.back());
  }
}

Shape Contents::extents(const TensorDefinition& tensor, Index length) const {
  Shape extents = problem_.tensor(tensor.name).shape;
  const auto length_axis = definition_.axis(AxisRole::length);
  for (std::size_t dim = 0; dim < extents.size() && !lengths_.empty(); ++dim) {
    if (!tensor.dims[dim].uses(length_axis)) continue;
    const Index extent = tensor.dims[dim].value([&](const std::string& axis) {
      return axis == length_axis ? length : problem_.integer(axis);
    });
    if (length < 0 || extent > extents[dim]) {
      throw BadInput("a length of {} does not fit in {}", length, tensor.name);
    }
    extents[dim] = extent;
  }
  return extents;
}

Shape Contents::shape(const TensorDefinition& tensor) const {
  Shape shape = extents(tensor, longest_);
  if (const auto* index = definition_.index_into(tensor.name))
    shape[0] = std::ssize(named_rows(*index));
  return shape;
}

const std::vector<Index>& Contents::named_rows(const TensorDefinition& index) const {
  const auto [entry, fresh] = rows_.try_emplace(index.into.front());
  auto& rows = entry->second;
  if (!fresh) return rows;
  if (index.padding == 0) rows.push_back(-1);
  const Index pool_rows = problem_.tensor(index.into.front()).shape[0];
  std::set<Index> seen;
  for (const auto& spec : definition_.tensors) {
    if (spec.into != index.into) continue;
    const auto dtype = problem_.tensor(spec.name).dtype;
    for_each(spec, [&](const Shape& /*at*/, const std::byte* bytes) {
      const auto row = static_cast<Index>(load_element(dtype, bytes));
      if (row == index.padding) return;
      if (row < 0 || row >= pool_rows) {
        throw BadInput("{}: expected a row below {}, got {}", spec.name, pool_rows, row);
      }
      if (seen.insert(row).second) rows.push_back(row);
    });
  }
  // A reference may index before it masks.
  if (rows.empty()) rows.push_back(-1);
  return rows;
}

std::vector<double> Contents::gather(const TensorDefinition& tensor) const {
  const Shape whole = shape(tensor);
  const auto dtype = problem_.tensor(tensor.name).dtype;
  std::vector<double> values(Tensor{.shape = whole}.elements());
  std::map<double, double> numbers;
  for (const Index row : tensor.into.empty() ? std::vector<Index>() : named_rows(tensor)) {
    numbers.emplace(row, numbers.size());
  }
  for_each(tensor, [&](const Shape& at, const std::byte* bytes) {
    const double value = load_element(dtype, bytes);
    const bool names_a_row = !tensor.into.empty() && value != tensor.padding;
    values[flat_index(whole, at)] = names_a_row ? numbers.at(value) : value;
  });
  return values;
}

}  // namespace kvgate::harness
