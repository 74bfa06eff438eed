// Whichever cut the planner chooses, the workers must meet every tile once, and the merge
// must find every partial result.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>
#include <vector>

#include "split/cuts.hpp"

namespace kvgate::kernels {
namespace {

struct Batch {
  WorkShape shape;
  std::vector<RowExtent> rows;
};

Batch random_batch(std::mt19937& random) {
  const auto up_to = [&](int most) { return std::uniform_int_distribution(0, most)(random); };
  const auto sized = [&](int bits) { return 1 + up_to((1 << up_to(bits)) - 1); };
  const bool persistent = up_to(3) > 0;
  Batch batch{.shape = {.rows = sized(9),
                        .most_tiles = sized(11),
                        .queries = 1,
                        .width = 1,
                        .resident_workers = sized(8),
                        .costs = {.crowding = up_to(1) == 0 ? 1 : 1.4f,
                                  .piece = static_cast<float>(up_to(8))},
                        .forced_splits = up_to(2) == 0 ? sized(6) : 0,
                        .persistent = persistent,
                        .all_merge = persistent && up_to(1) == 0},
              .rows = {}};
  const int empty_in_four = up_to(4);
  for (int row = 0; row < batch.shape.rows; ++row) {
    const int tiles =
        up_to(3) < empty_in_four ? 0 : up_to(static_cast<int>(batch.shape.most_tiles));
    const int first = up_to(2);
    batch.rows.push_back({first, first + tiles, row});
  }
  return batch;
}

// A schedule in host memory, filled as the planner's kernel fills it.
class Plan {
 public:
  explicit Plan(const Batch& batch)
      : rows_(batch.rows),
        memory_(Schedule(batch.shape, nullptr).workspace_bytes / sizeof(Piece), Piece{}),
        schedule_(batch.shape, memory_.data()) {
    std::fill_n(schedule_.pieces, schedule_.workers, idle);
    std::ranges::fill(memory_.begin() + schedule_.workers, memory_.end(), unwritten);
  }

  const Schedule& schedule() const { return schedule_; }

  void cut(int splits) {
    int longest = 1;
    for (const RowExtent extent : rows_) longest = std::max(longest, extent.tiles());
    for (int row = 0; row < std::ssize(rows_); ++row)
      merges_.push_back(cut_uniformly(schedule_, row, rows_[row], splits, longest));
  }

  void deal_out() {
    Totals totals;
    for (const RowExtent extent : rows_) totals.tiles += std::max(extent.tiles(), 1);
    const int64_t quota = Estimate(schedule_.shape, schedule_.workers, totals).quota();
    int64_t start = 0;
    for (int row = 0; row < std::ssize(rows_); ++row) {
      merges_.push_back(deal(schedule_, row, rows_[row], start, quota));
      start += cost_of(schedule_, rows_[row]);
    }
  }

  void verify() const {
    std::vector<std::vector<Piece>> met(rows_.size());
    ASSERT_NO_FATAL_FAILURE(run_workers(met));
    std::set<int> slots;
    for (int row = 0; row < std::ssize(rows_); ++row)
      ASSERT_NO_FATAL_FAILURE(verify_row(row, met[row], slots)) << "row " << row;
  }

 private:
  static constexpr Piece idle{kNone, 0, 0, 0, 0, kNone, 0, 0};
  static constexpr Piece unwritten{-2, 0, 0, 0, 0, kNone, 0, 0};

  void run_workers(std::vector<std::vector<Piece>>& met) const {
    const auto room = reinterpret_cast<const Piece*>(schedule_.summary) - schedule_.pieces;
    for (int worker = 0; worker < schedule_.workers; ++worker) {
      for (int index = worker; index != kNone; index = schedule_.pieces[index].next) {
        ASSERT_LT(index, room);
        const Piece& piece = schedule_.pieces[index];
        ASSERT_NE(piece.row, unwritten.row);
        ASSERT_TRUE(piece.next == kNone || piece.next > index);
        if (piece.row != kNone) met.at(piece.row).push_back(piece);
      }
    }
  }

  void verify_row(int row, std::vector<Piece> pieces, std::set<int>& taken) const {
    const SplitRow merge = merges_[row];
    ASSERT_EQ(std::ssize(pieces), merge.slots);
    std::ranges::sort(pieces, {}, &Piece::slot);
    int tile = rows_[row].first_tile;
    int slot = merge.first_slot;
    for (const Piece& piece : pieces) {
      ASSERT_EQ(piece.first_tile, tile);
      ASSERT_EQ(piece.length, rows_[row].length);
      tile = piece.end_tile;
      if (merge.slots == 1) {
        ASSERT_EQ(piece.slot, kNone);
        continue;
      }
      // An empty piece would leave its partial result unwritten.
      ASSERT_LT(piece.first_tile, piece.end_tile);
      ASSERT_EQ(piece.first_slot, merge.first_slot);
      ASSERT_EQ(piece.slots, merge.slots);
      ASSERT_EQ(piece.slot, slot++);
      ASSERT_LT(piece.slot, schedule_.slots);
      ASSERT_TRUE(taken.insert(piece.slot).second);
    }
    ASSERT_EQ(tile, rows_[row].end_tile);
  }

  std::vector<RowExtent> rows_;
  std::vector<Piece> memory_;
  Schedule schedule_;
  std::vector<SplitRow> merges_;
};

constexpr int seeds = 3000;

TEST(Cuts, UniformPiecesCoverEveryTileOnce) {
  for (int seed = 0; seed < seeds; ++seed) {
    std::mt19937 random(seed);
    const Batch batch = random_batch(random);
    Plan plan(batch);
    const int most = plan.schedule().splits;
    plan.cut(batch.shape.forced_splits > 0 ? most : std::uniform_int_distribution(1, most)(random));
    ASSERT_NO_FATAL_FAILURE(plan.verify()) << "seed " << seed;
  }
}

TEST(Cuts, ABatchsLastRowsRunInEveryRound) {
  constexpr int workers = 33, rounds = 3, rows = rounds * workers;
  std::vector<int> in_round(rounds);
  for (int row = rows - workers; row < rows; ++row)
    ++in_round.at(staggered(row, rows, workers) / workers);
  EXPECT_EQ(in_round, std::vector<int>(rounds, workers / rounds));
}

TEST(Cuts, DealtPiecesCoverEveryTileOnce) {
  for (int seed = 0, dealt = 0; dealt < seeds; ++seed) {
    std::mt19937 random(seed);
    Plan plan(random_batch(random));
    if (!plan.schedule().may_deal) continue;
    plan.deal_out();
    ASSERT_NO_FATAL_FAILURE(plan.verify()) << "seed " << seed;
    ++dealt;
  }
}

}  // namespace
}  // namespace kvgate::kernels
