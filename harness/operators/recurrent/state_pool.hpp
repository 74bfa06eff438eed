// The pool of states: its layout, which slot each request gets, and the numbers in a slot.
#pragma once

#include <span>

#include "harness/operators/recurrent/step.hpp"
#include "harness/tensors/elements.hpp"

namespace kvgate::harness {

class StatePool {
 public:
  // `slot` is [heads, rows, columns], with a slot for each token of a speculative step; or
  // [rows, columns], with one slot whatever the step.
  StatePool(const Case& c, const RecurrentStep& step, Shape slot);

  std::string why_invalid() const;
  // Adds state_cache and slots.
  void lay_out(Problem& problem) const;
  void deal_slots(const Problem& problem) const;

 private:
  Index slot_stride() const;
  // The slots that exist, as ranges of their numbers.
  std::vector<ByteRange> live_slots() const;

  const Case& case_;
  const RecurrentStep& step_;
  Shape slot_;
  Shape index_;  // Of slots.
};

// The states in a problem's pool, each head's as a matrix.
class StateView {
 public:
  explicit StateView(const Problem& problem);

  std::byte* data(Index slot, Index head, Index row, Index column) const;
  // Row after row.
  std::vector<double> read(Index slot, Index head) const;
  void write_row(Index slot, Index head, Index row, std::span<const double> values) const;

  const Tensor& tensor;
  const Format format;
  const Index heads, rows, columns;

 private:
  std::byte* first_;
  Index slot_bytes_, head_bytes_, row_bytes_, column_bytes_;
};

}  // namespace kvgate::harness
