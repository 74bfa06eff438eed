// topk by partial sorting. Of equal scores, the earliest are chosen.
#include "common/topk.hpp"

#include <algorithm>
#include <functional>
#include <vector>

#include "common/check_tables.hpp"
#include "cpu/kernel.hpp"

namespace kvgate::kernels::cpu {
namespace {

void select(const TopkArgs& args, int row) {
  const int length = args.length(row);
  const int count = std::min(length, args.k);
  // A rank above an inverted position: one comparison orders by both.
  std::vector<std::uint64_t> entries(length);
  for (int j = 0; j < length; ++j) {
    entries[j] = std::uint64_t{rank_of(args.scores(row)[j])} << 32 | ~static_cast<uint32_t>(j);
  }
  std::nth_element(entries.begin(), entries.begin() + count, entries.end(), std::greater());
  int32_t* chosen = args.chosen(row);
  for (int i = 0; i < count; ++i) chosen[i] = args.index_of(row, static_cast<int>(~entries[i]));
  std::fill(chosen + count, chosen + args.k, -1);
}

struct Topk {
  Needs query(const Call& call) {
    read_topk(call);
    return {};
  }

  void plan(const Call& call) { check_tables(call, read_topk(call)); }

  void run(const Call& call) {
    const TopkArgs args = read_topk(call);
    launch(call, args.device, [args] {
      constexpr int64_t work_per_score = 64;
      parallel_for(args.rows, work_per_score * args.rows * args.max_len,
                   [&](int64_t row) { select(args, static_cast<int>(row)); });
    });
  }
};

const bool added = add<Topk>("topk", features::topk, "determinism=batch_invariant");

}  // namespace
}  // namespace kvgate::kernels::cpu
