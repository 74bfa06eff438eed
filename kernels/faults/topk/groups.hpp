// A persistent top-k for long rows. Four blocks form a group: three stage a part of the row each
// and arrive at a counter, for which the leader spins before it selects.
//
// Which blocks are resident, and which of them runs first, is up to the GPU. Here the launches
// fix one order that it may choose, so that a race comes out the same way every time.
#pragma once

#include "faults/runtime/launch.hpp"
#include "faults/topk/select.hpp"

namespace KVGATE_FAULTS {

inline constexpr int long_row = 4096;
inline constexpr int helpers = 3;

struct GroupJob : TopkJob {
  int32_t* gave_up = nullptr;   // Set once a wait has run out, which ends all later waits.
  int32_t* arrivals = nullptr;  // Per row.
  float* staged = nullptr;      // [rows, max_len]

  KVGATE_TEAM bool is_long(int row) const { return args.lengths[row] > long_row; }
  KVGATE_TEAM float* staged_row(int row) const { return staged + int64_t{row} * args.max_len; }
};

// The helpers of a row. The first of them clears its counter.
struct StageParts {
  using Shared = NothingShared;
  GroupJob job;
  int resident_helpers;

  KVGATE_TEAM void operator()(Shared& /*shared*/, int64_t row) const {
    team::once([&] { job.arrivals[row] = 0; });
    if (!job.is_long(row)) return;
    const int64_t length = job.args.lengths[row];
    for (int helper = 0; helper < resident_helpers; ++helper) {
      const int begin = length * helper / helpers;
      const int end = length * (helper + 1) / helpers;
      team::lanes(end - begin,
                  [&](int i) { job.staged_row(row)[begin + i] = job.args.scores(row)[begin + i]; });
      team::once([&] { team::fetch_add(job.arrivals[row], 1); });
    }
  }
};

// The leader of a row. It may run `early`, before its helpers have started: then it goes as far as
// it can without waiting, and notes in `done` whether that was to the end.
struct LeadRows {
  using Shared = SelectShared;
  GroupJob job;
  int32_t* done;
  bool early;

  KVGATE_TEAM void operator()(Shared& shared, int64_t row) const {
    const bool is_long = job.fault == Fault::length_unsigned
                             ? static_cast<uint32_t>(job.args.lengths[row]) > long_row
                             : job.is_long(row);
    if (early) {
      const bool passes = !is_long || job.arrivals[row] >= helpers;
      team::once([&] { done[row] = passes; });
      if (!passes) return;
    } else if (done != nullptr && done[row] != 0) {
      return;
    }
    if (is_long && !await_helpers(row)) return;
    Selector(job, shared, row, is_long ? job.staged_row(row) : job.args.scores(row)).run();
  }

  KVGATE_TEAM bool await_helpers(int64_t row) const {
    const volatile int32_t* arrivals = job.arrivals + row;
    const volatile int32_t* gave_up = job.gave_up;
    if (!team::await(job.patience, [&] { return *arrivals >= helpers || *gave_up != 0; })) {
      team::fetch_add(*job.gave_up, 1);
    }
    return *arrivals >= helpers;
  }
};

}  // namespace KVGATE_FAULTS
