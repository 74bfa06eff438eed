#include "harness/tensors/strided.hpp"

#include <cstring>

namespace kvgate::harness {
namespace {

// How many axes are left when the last ones are taken as one run, and its length.
std::pair<std::size_t, Index> outer_rank_and_run(const Tensor& a, const Tensor& b) {
  std::size_t rank = a.shape.size();
  Index run = 1;
  for (; rank > 0; run *= a.shape[--rank]) {
    if (a.shape[rank - 1] != 1 && (a.strides[rank - 1] != run || b.strides[rank - 1] != run)) break;
  }
  return {rank, run};
}

}  // namespace

Index run_length(const Tensor& a, const Tensor& b) { return outer_rank_and_run(a, b).second; }

void for_each_run(const Tensor& a, const Tensor& b,
                  const std::function<void(Index, Index)>& visit) {
  if (a.elements() == 0) return;
  const auto [rank, run] = outer_rank_and_run(a, b);
  for (Index number = 0; number < a.elements() / run; ++number) {
    Index in_a = 0;
    Index in_b = 0;
    Index rest = number;
    for (auto axis = rank; axis-- > 0; rest /= a.shape[axis]) {
      in_a += rest % a.shape[axis] * a.strides[axis];
      in_b += rest % a.shape[axis] * b.strides[axis];
    }
    visit(in_a * element_bytes(a.dtype), in_b * element_bytes(b.dtype));
  }
}

void copy_elements(const Tensor& from, const std::byte* source, const Tensor& to,
                   std::byte* target) {
  const Index bytes = run_length(from, to) * element_bytes(from.dtype);
  for_each_run(from, to, [&](Index in_from, Index in_to) {
    std::memcpy(target + in_to, source + in_from, bytes);
  });
}

}  // namespace kvgate::harness
