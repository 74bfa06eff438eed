// The kernels that run before and after the two passes over a batch with a shared prefix.
#pragma once

#include <numeric>

#include "attention/plan_and_merge.cuh"
#include "attention/shared_prefix.hpp"

namespace kvgate::kernels::attention {

inline constexpr int kPrefixThreads = 128;

// Lowers `shared_keys` to what this block's request has in common with the first, before either's
// new tokens. An empty request, such as pads a graph's batch, takes no part.
template <class Target>
__global__ void find_prefix(const AttentionArgs args, int* shared_keys) {
  const PageTable& table = args.table;
  const int request = static_cast<int>(blockIdx.x);
  const auto old_keys = [&](int of) {
    const int tokens = args.queries(of).count;
    return tokens == 0 ? 0 : max(table.length(of) - tokens, 0);
  };
  if (request > 0 && (args.queries(request).count == 0 || table.length(request) == 0)) return;
  int keys = min(old_keys(0), old_keys(request));
  const int32_t *first = table.row(0), *own = table.row(request);
  for (int64_t entry = threadIdx.x; entry * table.page_size < keys; entry += kPrefixThreads) {
    if (own[entry] != first[entry] || own[entry + table.v_offset] != first[entry + table.v_offset])
      keys = static_cast<int>(entry * table.page_size);
  }
  atomicMin(shared_keys, keys);
}

// `ways` lanes share out the slots of four columns of one query.
template <class Target>
__global__ void __launch_bounds__(kPrefixThreads)
    merge_passes(const Schedule prefix, int prefix_row_tokens, const Schedule own,
                 const MergedOutput output, int ways) {
  using namespace merge_detail;
  const AttentionArgs& args = output.args;
  const int lanes = kWarpSize / ways;
  const int way = lane_index() / lanes;
  const int warp =
      static_cast<int>(blockIdx.x / own.shape.rows * kPrefixThreads + threadIdx.x) / kWarpSize;
  const int item = warp * lanes + lane_index() % lanes;
  const int quads = own.shape.width / 4;
  const MergePlace at{static_cast<int>(blockIdx.x % own.shape.rows), item / quads, item % quads * 4,
                      0};

  // Find the query in both passes.
  const TokenRun row = output.rows.at(args, at.row);
  const bool exists = at.query < row.tokens.count * args.heads;
  SplitRow own_slots{}, prefix_slots{};
  MergePlace in_prefix = at;
  if (exists) {
    const int token = (args.q_indptr == nullptr ? row.request * args.q_tokens : 0) +
                      row.tokens.first + at.query / args.heads;
    in_prefix.query = token % prefix_row_tokens * args.heads + at.query % args.heads;
    own_slots = own.split_rows[at.row];
    if (args.table.length(row.request) > 0)
      prefix_slots = prefix.split_rows[token / prefix_row_tokens];
  }

  // The prefix's pass does not end before the other has.
  Slots<1> prefix_results(prefix, prefix_slots, in_prefix, way, ways);
  Slots<1> own_results(own, own_slots, at, way, ways);
  Target::await_prior_kernel();
  const Blend<1> shared = prefix_results.blend();
  Blend<1> blend = own_results.blend();
  const float4 sums[1][1] = {{shared.sums[0]}};
  const float tops[] = {shared.top};
  blend.add(sums, tops, [&](int /*i*/) { return shared.weight; });
#pragma unroll 1
  for (int distance = lanes; distance < kWarpSize; distance *= 2) blend.join_lane(distance);
  if (exists && way == 0) output.write(blend.normalised(at));
}

template <class Target>
void plan(const TwoPasses& passes, cudaStream_t stream) {
  const AttentionArgs& args = passes.own.args;
  check_cuda(cudaMemsetAsync(passes.shared_keys, 0x7f, sizeof(int), stream), "starting a minimum");
  launch(find_prefix<Target>,
         {.grid = dim3(args.batch), .threads = kPrefixThreads, .stream = stream}, args,
         passes.shared_keys);
  const int unit = std::lcm(passes.prefix.grain, passes.own.grain);
  plan<Target>(passes.prefix, stream, {passes.shared_keys, unit, true});
  plan<Target>(passes.own, stream, {passes.shared_keys, unit, false});
}

template <class Target>
void merge(const TwoPasses& passes, int multiprocessors, cudaStream_t stream) {
  using namespace merge_detail;
  const Params& own = passes.own;
  const Schedule& prefix = passes.prefix.schedule;
  const int64_t items = int64_t{own.schedule.shape.queries} * own.schedule.shape.width / 4;
  const int64_t threads = int64_t{multiprocessors} * kBlocksPerSm * kThreads;
  int ways = 1;
  while (ways < kMostWays && ways * kSlotsAtOnce<1> * prefix.shape.rows < prefix.workers &&
         items * own.rows.count * ways * 2 <= threads) {
    ways *= 2;
  }
  launch(merge_passes<Target>,
         {.grid = dim3(own.rows.count * divide_up(items * ways, kPrefixThreads)),
          .threads = kPrefixThreads,
          .stream = stream,
          .dependent = Target::kDependentLaunch},
         prefix, passes.prefix.rows.tokens, own.schedule, MergedOutput{own.args, own.rows}, ways);
}

}  // namespace kvgate::kernels::attention
