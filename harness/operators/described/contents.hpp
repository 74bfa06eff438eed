// A described problem's elements as its reference sees them, whatever their strides and the order
// of their pools.
#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>
#include "harness/operators/described/definition.hpp"
#include "harness/tensors/elements.hpp"

namespace kvgate::harness {

// Of any dtype.
double load_element(kvgate_dtype dtype, const std::byte* from);
void store_element(kvgate_dtype dtype, double value, std::byte* to);

// Calls visit(indices) for every place within the extents, in rising order.
template <class Visit>
void for_each_place(const Shape& extents, Visit visit) {
  if (std::ranges::count(extents, 0) > 0) return;
  for (Shape at(extents.size());;) {
    visit(std::as_const(at));
    auto dim = at.size();
    while (dim > 0 && ++at[dim - 1] == extents[dim - 1]) at[--dim] = 0;
    if (dim == 0) return;
  }
}

// It reads the lengths at once, and an index when its pool is first walked.
class Contents {
 public:
  Contents(const Definition& definition, const Problem& problem);

  const Problem& problem() const { return problem_; }
  // As the reference has it: as long as the longest request, and with a pool's named rows alone.
  Shape shape(const TensorDefinition& tensor) const;

  // Calls visit(indices, bytes) for each element that the answer may depend on or that it defines.
  template <class Visit>
  void for_each(const TensorDefinition& spec, Visit visit) const;

  // The rows of the index's pools in the reference's order; -1 where the padding value has a place.
  const std::vector<Index>& named_rows(const TensorDefinition& index) const;

  // Its values in that shape, with an index renumbered, and 0 in what does not count.
  std::vector<double> gather(const TensorDefinition& tensor) const;

 private:
  // With `length` for the length axis.
  Shape extents(const TensorDefinition& tensor, Index length) const;

  const Definition& definition_;
  const Problem& problem_;
  std::vector<Index> lengths_;
  Index longest_ = 0;
  mutable std::map<std::string, std::vector<Index>> rows_;  // By the first of an index's pools.
};

template <class Visit>
void Contents::for_each(const TensorDefinition& spec, Visit visit) const {
  const Tensor& tensor = problem_.tensor(spec.name);
  const TensorDefinition* index = definition_.index_into(spec.name);
  const bool ragged = !lengths_.empty() && definition_.is_per_request(spec);
  const Index element = element_bytes(tensor.dtype);
  const Shape whole = shape(spec);
  Shape at(whole.size());
  for (at[0] = 0; at[0] < whole[0]; ++at[0]) {
    const Index row = index != nullptr ? named_rows(*index)[at[0]] : at[0];
    if (row < 0) continue;
    Shape inner = ragged ? extents(spec, lengths_[row]) : whole;
    inner[0] = 1;
    std::byte* const first = problem_.data(tensor, {row});
    for_each_place(inner, [&](const Shape& place) {
      std::copy(place.begin() + 1, place.end(), at.begin() + 1);
      visit(std::as_const(at),
            first + element * std::inner_product(place.begin(), place.end(), tensor.strides.begin(),
                                                 Index{0}));
    });
  }
}

// Of an element, in a contiguous array of that shape.
inline Index flat_index(const Shape& shape, const Shape& at) {
  Index flat = 0;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) flat = flat * shape[dim] + at[dim];
  return flat;
}

}  // namespace kvgate::harness
