#include "harness/operators/recurrent/state_pool.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>

#include "harness/operators/common/paging.hpp"
#include "harness/tensors/random.hpp"

namespace kvgate::harness {
namespace {

// Slot 0, and one that no request has.
constexpr Index idle_slots = 2;
constexpr Index slot_gap = 64;

Index product_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies<>());
}

}  // namespace

StatePool::StatePool(const Case& c, const RecurrentStep& step, Shape slot)
    : case_(c), step_(step), slot_(std::move(slot)), index_{step.batch()} {
  if (step.drafts && slot_.size() == 3) index_.push_back(step.most_tokens());
}

Index StatePool::slot_stride() const {
  const Index size = product_of(slot_);
  return case_.text("pool") == "padded" ? round_up(size, slot_gap) + slot_gap : size;
}

// In a huge pool they lie on both sides of each offset at which 32 bits run out.
std::vector<ByteRange> StatePool::live_slots() const {
  const Index count = product_of(index_) + idle_slots;
  if (case_.text("order") != "huge") return {{0, count}};
  const Index element = element_bytes(step_.state_dtype);
  std::set<Index> boundaries;
  for (const Index factor : {Index{1}, Index{2}, element, 2 * element})
    boundaries.insert((factor << 31) / (slot_stride() * element));
  const Index each_side = ceil_div(count, 2 * std::ssize(boundaries));
  std::vector<ByteRange> ranges{{0, 1}};
  for (const Index boundary : boundaries) {
    const Index begin = boundary + 1 - each_side;
    if (begin > ranges.back().end) ranges.push_back({begin, begin});
    ranges.back().end += 2 * each_side;
  }
  return ranges;
}

std::string StatePool::why_invalid() const {
  const Index slots = live_slots().back().end;
  if (slots > std::numeric_limits<std::int32_t>::max())
    return "a state is too small for order=huge";
  return why_too_large("state_cache",
                       4 * static_cast<double>(slots) * static_cast<double>(slot_stride()));
}

void StatePool::lay_out(Problem& problem) const {
  const auto ranges = live_slots();
  Shape shape = slot_;
  shape.insert(shape.begin(), ranges.back().end);
  Shape strides = contiguous_strides(shape);
  strides.front() = slot_stride();
  if (case_.text("pool") == "transposed") {
    strides.end()[-2] = 1;
    strides.back() = shape.end()[-2];
    problem.features.insert("transposed_state");
  }
  if (case_.text("pool") == "padded") problem.features.insert("strided_state");
  if (step_.state_dtype != KVGATE_F32 && case_.has("state"))
    problem.features.insert("state_" + case_.text("state"));

  const Tensor& pool = problem.add("state_cache", Role::output, step_.state_dtype, shape, strides);
  auto& live = problem.buffers.back().live;
  live.clear();
  for (const auto& [begin, end] : ranges)
    live.push_back({pool.offset_of({begin}), std::min(pool.offset_of({end}), pool.span())});
  problem.add("slots", Role::metadata, KVGATE_I32, index_);

  Index moved = 0;
  for (Index request = 0; request < step_.batch(); ++request) {
    const Index tokens = step_.is_padded(request) ? 0 : step_.tokens[request];
    if (tokens > 0) moved += 1 + (index_.size() == 2 ? tokens : 1);
  }
  problem.work.bytes += static_cast<double>(moved * product_of(slot_) * element_bytes(pool.dtype));
}

void StatePool::deal_slots(const Problem& problem) const {
  std::vector<std::int32_t> slots;
  for (const auto& [begin, end] : live_slots()) {
    for (Index slot = std::max<Index>(begin, 1); slot < end; ++slot)
      slots.push_back(static_cast<std::int32_t>(slot));
  }
  const auto& order = case_.text("order");
  if (order == "reversed") std::ranges::reverse(slots);
  if (order == "shuffled" || order == "huge")
    shuffle(slots, RandomStream(case_.integer("seed"), "order"));
  // However few slots the case uses, one of them is past every boundary.
  if (order == "huge") std::iter_swap(slots.begin(), std::ranges::max_element(slots));

  const Index each = product_of(index_) / step_.batch();
  auto* entries = problem.data<std::int32_t>(problem.tensor("slots"));
  std::copy_n(slots.begin(), each * step_.batch(), entries);
  if (!step_.padding) return;
  const auto padding = static_cast<std::int32_t>(*step_.padding);
  for (Index request = 0; request < step_.batch(); ++request) {
    if (step_.is_padded(request)) std::fill_n(entries + request * each, each, padding);
    if (each == 1 || request % 3 != 2) continue;
    // A live request that does not keep one of its states: not the one that it starts from.
    const Index accepted = problem.data<std::int32_t>(problem.tensor("accepted"))[request];
    entries[request * each + accepted % each] = padding;
  }
}

StateView::StateView(const Problem& problem)
    : tensor(problem.tensor("state_cache")),
      format(format_of(tensor.dtype)),
      heads(tensor.shape.size() == 4 ? tensor.shape[1] : 1),
      rows(tensor.shape.end()[-2]),
      columns(tensor.shape.back()),
      first_(problem.data(tensor)),
      slot_bytes_(tensor.strides[0] * element_bytes(tensor.dtype)),
      head_bytes_(tensor.strides[1] * element_bytes(tensor.dtype)),
      row_bytes_(tensor.strides.end()[-2] * element_bytes(tensor.dtype)),
      column_bytes_(tensor.strides.back() * element_bytes(tensor.dtype)) {}

std::byte* StateView::data(Index slot, Index head, Index row, Index column) const {
  return first_ + slot * slot_bytes_ + head * head_bytes_ + row * row_bytes_ +
         column * column_bytes_;
}

std::vector<double> StateView::read(Index slot, Index head) const {
  std::vector<double> values(rows * columns);
  ref::load_row(format, data(slot, head, 0, 0), values);
  if (tensor.strides.back() == 1) return values;
  std::vector<double> turned(values.size());
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column)
      turned[row * columns + column] = values[column * rows + row];
  }
  return turned;
}

void StateView::write_row(Index slot, Index head, Index row, std::span<const double> values) const {
  std::byte* to = data(slot, head, row, 0);
  for (const double value : values) {
    // Most of a case's bytes are FP32 states, which the processor rounds far sooner.
    const auto single = static_cast<float>(value);
    if (format == Format::fp32) {
      std::memcpy(to, &single, sizeof single);
    } else {
      ref::store(format, value, to);
    }
    to += column_bytes_;
  }
}

}  // namespace kvgate::harness
