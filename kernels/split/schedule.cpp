#include "split/schedule.hpp"

#include <algorithm>

namespace kvgate::kernels::inline split {
namespace {

int uniform_splits(const WorkShape& shape) {
  const int wanted = shape.forced_splits > 0 ? shape.forced_splits
                                             : shape.resident_workers / std::max(shape.rows, 1);
  return static_cast<int>(
      std::max<std::int64_t>(std::min<std::int64_t>(wanted, shape.most_tiles), 1));
}

// Takes `count` items from the end of what is used so far.
template <class Item>
Item* carve(void* workspace, std::size_t& used, std::size_t count) {
  constexpr std::size_t kAlignment = 256;
  const std::size_t offset = used;
  used += (count * sizeof(Item) + kAlignment - 1) / kAlignment * kAlignment;
  if (workspace == nullptr) return nullptr;
  return reinterpret_cast<Item*>(static_cast<char*>(workspace) + offset);
}

}  // namespace

Schedule::Schedule(const WorkShape& shape, void* workspace)
    : shape(shape),
      splits(uniform_splits(shape)),
      may_deal(shape.persistent && shape.forced_splits == 0 && shape.most_tiles > splits) {
  int piece_count = shape.rows * splits;
  workers = shape.persistent ? std::min(piece_count, shape.resident_workers) : piece_count;
  slots = splits > 1 || shape.keeps_partials ? piece_count : 0;
  if (may_deal) {
    // Each dealt piece starts a worker or a row.
    workers = shape.resident_workers;
    slots = piece_count = workers + shape.rows;
  }
  if (shape.all_merge && may_split()) {
    workers = shape.resident_workers;
    piece_count = std::max(piece_count, workers);
  }
  const std::size_t results = static_cast<std::size_t>(slots) * shape.queries;
  pieces = carve<Piece>(workspace, workspace_bytes, piece_count);
  summary = carve<MergeSummary>(workspace, workspace_bytes, 1);
  finished_blocks = carve<std::uint32_t>(workspace, workspace_bytes, 1);
  split_rows = carve<SplitRow>(workspace, workspace_bytes, shape.rows);
  partial_lse = carve<float>(workspace, workspace_bytes, results);
  partial_out = carve<float>(workspace, workspace_bytes, results * shape.width);
}

}  // namespace kvgate::kernels::inline split
