#include "harness/launch/cuts.hpp"

#include <algorithm>
#include <array>

#include "harness/core/error.hpp"
#include "harness/tensors/strided.hpp"

namespace kvgate::harness {
namespace {

// The parts under their own names, as views of the whole.
std::array<Tensor, 2> parts_of(const Tensor& whole, Index at) {
  std::array parts{whole, whole};
  auto& [front, back] = parts;
  front.name += "_front";
  front.shape.back() = at;
  back.name += "_back";
  back.shape.back() -= at;
  back.offset += at * whole.strides.back() * element_bytes(whole.dtype);
  return parts;
}

struct IndexRange {
  Index first;
  Index count;
};

// The indices of its first axis that exist: a huge pool has only some of its pages.
std::vector<IndexRange> live_indices(const Problem& problem, const Tensor& tensor) {
  const Buffer& buffer = problem.buffer_of(tensor);
  if (buffer.live_bytes() == buffer.bytes) return {{0, tensor.shape[0]}};
  const auto index_at = [&](Index byte) {
    const Index stride = tensor.strides[0] * element_bytes(tensor.dtype);
    return std::min(ceil_div(std::max<Index>(byte - tensor.offset, 0), stride), tensor.shape[0]);
  };
  std::vector<IndexRange> ranges;
  for (const auto& [begin, end] : buffer.live) {
    if (const Index count = index_at(end) - index_at(begin); count > 0)
      ranges.push_back({index_at(begin), count});
  }
  return ranges;
}

}  // namespace

void lay_out_cuts(Problem& problem, const Declaration& declaration) {
  for (const auto& [name, at] : declaration.cuts()) {
    const Tensor* whole = problem.find(name);
    if (whole == nullptr || problem.buffer_of(*whole).role != Role::data || whole->shape.size() < 2)
      throw BadInput("cut.{}: {} has no such input with rows", name, problem.op);
    if (whole->packed.format != nullptr || at > whole->shape.back())
      throw NotSupported("here {} has no rows of {} or more plain values", name, at);
    const auto live = live_indices(problem, *whole);
    for (const Tensor& view : parts_of(*whole, at)) {
      if (problem.find(view.name) == nullptr) problem.add(view.name, Role::data, view.dtype, {1});
      Tensor& part = *std::ranges::find(problem.tensors, view.name, &Tensor::name);
      part.shape = view.shape;
      part.strides = contiguous_strides(view.shape);
      Buffer& buffer = problem.buffers[part.buffer];
      buffer = {part.name, Role::data, part.span(), {}};
      for (const auto& [first, count] : live)
        buffer.live.push_back({part.offset_of({first}), part.offset_of({first + count})});
    }
  }
}

Problem lay_out_with_cuts(const Case& c, const Conventions& conventions) {
  Problem problem = c.op().lay_out(c, conventions);
  lay_out_cuts(problem, conventions.declaration);
  return problem;
}

void fill_cuts(const Problem& problem, const Declaration& declaration) {
  for (const auto& [name, at] : declaration.cuts()) {
    const Tensor& whole = problem.tensor(name);
    for (Tensor from : parts_of(whole, at)) {
      Tensor to = problem.tensor(from.name);
      for (const auto& [first, count] : live_indices(problem, whole)) {
        from.shape[0] = to.shape[0] = count;
        copy_elements(from, problem.data(from, {first}), to, problem.data(to, {first}));
      }
    }
  }
}

}  // namespace kvgate::harness
