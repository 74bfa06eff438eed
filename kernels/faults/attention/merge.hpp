// Writing a head's result, and the step that merges splits.
#pragma once

#include "faults/attention/job.hpp"

namespace KVGATE_FAULTS {

// `sum_at(d)` is stated against the mass's maximum.
template <class SumAt>
KVGATE_TEAM void write_out(const AttentionJob& job, const Query& query, int head, Mass mass,
                           const SumAt& sum_at) {
  float factor = normaliser(job.args, head, mass).factor;
  if (job.fault == Fault::empty_row_divided && job.args.sinks == nullptr) {
    factor = job.args.v.scale.of(head / job.args.group()) / mass.sum;
  }
  team::each(job.args.v_dim,
             [&](int d) { store_head(job.args.out, query, head, d, sum_at(d) * factor); });
}

KVGATE_TEAM void write_lse(const AttentionJob& job, const Query& query, int head, Mass mass) {
  team::once(
      [&] { store_head(job.args.lse, query, head, 0, normaliser(job.args, head, mass).lse); });
}

KVGATE_TEAM bool skips_row(const AttentionJob& job, const Query& query) {
  return job.fault == Fault::empty_row_unwritten && job.args.table.length(query.request) == 0;
}

// A block per token and head.
struct MergeSplits {
  struct Shared {
    Mass masses[most_splits];
  };
  AttentionJob job;

  KVGATE_TEAM void operator()(Shared& shared, int64_t row) const {
    const AttentionArgs& args = job.args;
    const int splits = job.schedule.splits;
    const int head = static_cast<int>(row % args.heads);
    const Query query = find_query(args, row / args.heads, head);
    if (splits == 1 || skips_row(job, query) || !all_arrived(row)) return;

    // One float for each of v_dim threads, with no loop: enough only while splits are few.
    const int staged =
        job.fault == Fault::splits_staged_once ? smaller(splits, args.v_dim / 2) : splits;
    team::each(staged, [&](int s) { shared.masses[s] = job.schedule.mass(args, row, s); });
    team::sync();

    Mass total = Mass::none();
    for (int s = 0; s < splits; ++s) total.max = fmaxf(total.max, shared.masses[s].max);
    if (job.fault == Fault::merge_without_max) total.max = 0.0f;
    for (int s = 0; s < splits; ++s) {
      total.sum += shared.masses[s].sum * shared.masses[s].factor(total.max);
    }
    float factors[most_splits];
    for (int s = 0; s < splits; ++s) factors[s] = shared.masses[s].factor(total.max);

    write_out(job, query, head, total, [&](int d) {
      float sum = 0.0f;
      for (int s = 0; s < splits; ++s) sum += factors[s] * job.schedule.sums(args, row, s)[d];
      return sum;
    });
    write_merged_lse(query, head, total);
  }

  // Only a row whose counter says that it is complete is merged, and has its counter cleared.
  KVGATE_TEAM bool all_arrived(int64_t row) const {
    if (job.arrivals == nullptr) return true;
    const bool complete = job.arrivals[row] == job.schedule.splits;
    team::sync();
    if (complete) team::once([&] { job.arrivals[row] = 0; });
    return complete;
  }

  KVGATE_TEAM void write_merged_lse(Query query, int head, Mass total) const {
    const AttentionArgs& args = job.args;
    const bool folded = args.q_tokens == 1 && args.q_indptr == nullptr && args.group() > 1;
    if (job.fault == Fault::merged_lse_layout && folded) {
      // With the group folded into the token axis, it takes the layout [KV head, batch, group].
      const float lse = normaliser(args, head, total).lse;
      const int64_t place =
          (int64_t{head / args.group()} * args.batch + query.request) * args.group() +
          head % args.group();
      query.request = static_cast<int>(place / args.heads);
      team::once([&] { store_head(args.lse, query, place % args.heads, 0, lse); });
    } else {
      write_lse(job, query, head, total);
    }
  }
};

}  // namespace KVGATE_FAULTS
