// Radix selection of one row by one team.
#pragma once

#include "common/topk.hpp"
#include "faults/fault.hpp"
#include "faults/runtime/team.hpp"

namespace KVGATE_FAULTS {

inline constexpr int widest_digit = 11;  // The first is the sign, the exponent and two more bits.

struct TopkJob : Switches {
  TopkArgs args;
};

struct SelectShared {
  int32_t histogram[1 << widest_digit];
  uint32_t threshold;  // The rank of the last score to be chosen, as far as its bits are known.
  int32_t ties;        // How many are still to be chosen among the scores that have those bits.
  int32_t kept_end;    // Candidates from this position on found no room.
  int32_t written;
};

class Selector {
 public:
  // `scores` are the row's, or a copy of them.
  KVGATE_TEAM Selector(const TopkJob& job, SelectShared& shared, int row, const float* scores)
      : job_(job), shared_(shared), row_(row), length_(job.args.length(row)), scores_(scores) {}

  KVGATE_TEAM void run() {
    const TopkArgs& args = job_.args;
    if (length_ <= args.k) {
      team::each(stored(),
                 [&](int j) { args.chosen(row_)[j] = j < length_ ? args.index_of(row_, j) : -1; });
      return;
    }
    team::once([&] {
      shared_.threshold = shared_.written = 0;
      shared_.ties = args.k;
      shared_.kept_end = length_;
    });
    // The fallback that serves any k finds one bit in each pass.
    const int digit_bits = job_.fault == Fault::generic_selection ? 1 : widest_digit;
    for (int unknown = 32; unknown > 0; unknown -= digit_bits) {
      fix_digit(unknown, smaller(digit_bits, unknown));
      if (unknown == 32 && job_.fault == Fault::threshold_bin_overflow) fill_candidate_buffer();
    }
    collect();
  }

 private:
  // With more indices than a block has threads, each thread stores two.
  KVGATE_TEAM int stored() const {
    constexpr int threads = 512;
    const int k = job_.args.k;
    return job_.fault == Fault::pairs_without_tail && k > threads ? k / 2 * 2 : k;
  }

  KVGATE_TEAM bool is_nan(int j) const { return scores_[j] != scores_[j]; }

  KVGATE_TEAM uint32_t rank(int j) const {
    // By its bits alone, NaN is above infinity.
    return job_.fault == Fault::nan_ranks_highest && is_nan(j) ? ~0u : rank_of(scores_[j]);
  }

  // Whether the rank agrees with the threshold above its lowest `unknown` bits.
  KVGATE_TEAM bool is_candidate(uint32_t rank, int unknown) const {
    return unknown == 32 || (rank ^ shared_.threshold) >> unknown == 0;
  }

  KVGATE_TEAM void fix_digit(int unknown, int bits) {
    const int shift = unknown - bits;
    const uint32_t top = (1u << bits) - 1;
    team::each(top + 1, [&](int digit) { shared_.histogram[digit] = 0; });
    team::sync();
    team::each(shared_.kept_end, [&](int j) {
      const uint32_t value = rank(j);
      if (is_candidate(value, unknown)) team::count(shared_.histogram[value >> shift & top], 1);
    });
    team::sync();
    team::once([&] {
      uint32_t digit = top;
      for (; digit > 0 && shared_.histogram[digit] < shared_.ties; --digit) {
        shared_.ties -= shared_.histogram[digit];
      }
      shared_.threshold |= digit << shift;
    });
    team::sync();
  }

  // Later passes see only the candidates that a buffer of fixed size took, in order.
  KVGATE_TEAM void fill_candidate_buffer() {
    constexpr int capacity = 16384;
    team::once([&] {
      int j = 0;
      for (int kept = 0; j < length_ && kept < capacity; ++j) {
        kept += is_candidate(rank(j), 32 - widest_digit);
      }
      shared_.kept_end = j;
    });
    team::sync();
  }

  KVGATE_TEAM void collect() {
    team::each(length_, [&](int j) {
      const uint32_t value = rank(j);
      if (value < shared_.threshold) return;
      if (j >= shared_.kept_end && is_candidate(value, 32 - widest_digit)) return;
      if (value == shared_.threshold && team::count(shared_.ties, -1) <= 0) return;
      const int place = team::count(shared_.written, 1);
      // A final sort by comparison finds no place for a NaN, and its slot stays unset.
      if (place >= stored() || (job_.fault == Fault::nan_ranks_highest && is_nan(j))) return;
      job_.args.chosen(row_)[place] = job_.args.index_of(row_, j);
    });
    team::sync();
  }

  const TopkJob& job_;
  SelectShared& shared_;
  int row_;
  int length_;
  const float* scores_;
};

struct SelectRows {
  using Shared = SelectShared;
  TopkJob job;

  KVGATE_TEAM void operator()(Shared& shared, int64_t row) const {
    Selector(job, shared, row, job.args.scores(row)).run();
  }
};

}  // namespace KVGATE_FAULTS
