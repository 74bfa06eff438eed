// Turns the results of a piece's warps into outputs, merging them with other pieces' if need be.
#pragma once

#include "hopper/attention/accumulator.cuh"
#include "hopper/attention/output.cuh"

namespace kvgate::kernels::hopper::attention {

// Four dims of one query of one of the block's KV heads.
struct Item {
  int block_head;
  int index;  // Among the queries of that KV head.
  Query query;
  int column;
};

// Deals the block's outputs to its threads.
template <class C, class Visit>
__device__ void for_each_item(const Params& params, const Role& role, const Segment& segment,
                              Visit visit) {
  constexpr unsigned kQuads = C::kDim / 4;
  const BlockLayout& layout = params.layout;
  const unsigned count = segment.tokens.count * params.group.value() * kQuads << layout.log_heads;

#pragma unroll 1
  for (unsigned item = threadIdx.x; item < count; item += blockDim.x) {
    const int block_head = static_cast<int>(item / kQuads) & (layout.heads() - 1);
    const int index = static_cast<int>(item / kQuads) >> layout.log_heads;
    visit(Item{block_head, index, Query(params, role.first_head + block_head, index),
               static_cast<int>(item % kQuads * 4)});
  }
}

// Blends the results of the teams that took turns at a KV head's keys.
template <class C>
__device__ Partial blend_turns(const BlockLayout& layout, const Item& item) {
  const unsigned row = static_cast<unsigned>(item.index) % C::kQueries;
  const int first_warp = (item.block_head << (layout.log_turns + layout.log_team_warps)) +
                         static_cast<unsigned>(item.index) / C::kQueries;
  return blend(layout.turns(), [&](int turn) {
    const WarpResult<C>& part = warp_memory<C>(first_warp + (turn << layout.log_team_warps)).result;
    return Partial{*reinterpret_cast<const float4*>(&part.out[row][item.column]), part.lse[row]};
  });
}

// Whether this block is the last of `blocks` to get here, in which case it sees what they all
// wrote. The count wraps to zero, ready for the next run.
__device__ inline bool arrives_last(unsigned* arrivals, int blocks) {
  __syncthreads();
  unsigned before = 0;
  if (threadIdx.x == 0) {
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(arrivals), "r"(blocks - 1)
                 : "memory");
  }
  return __syncthreads_or(static_cast<int>(before) == blocks - 1) != 0;
}

template <class C>
__device__ void finish_piece(const Params& params, const Role& role, const Piece& piece,
                             const Segment& segment) {
  const Schedule& schedule = params.schedule;
  const bool whole = piece.slot == kNone;
  const auto write = [&](const Item& item, const Partial& result) {
    write_output(
        params.args,
        {segment.request, segment.tokens.first + item.query.token, item.query.head, item.column},
        result);
  };
  const auto number = [&](const Item& item) {
    return item.query.token * params.args.heads + item.query.head;
  };

  // Write the output, or this piece's part of it.
  for_each_item<C>(params, role, segment, [&](const Item& item) {
    const Partial result = blend_turns<C>(params.layout, item);
    if (whole) return write(item, result);
    *reinterpret_cast<float4*>(partial_out(schedule, piece.slot, number(item)) + item.column) =
        result.values;
    if (item.column == 0) *partial_lse(schedule, piece.slot, number(item)) = result.lse;
  });

  // The last piece of a request to finish merges them all.
  if (whole || params.arrivals == nullptr) return;
  if (!arrives_last(params.arrivals + segment.request * gridDim.x + blockIdx.x, piece.slots))
    return;
  for_each_item<C>(params, role, segment, [&](const Item& item) {
    const auto* values = reinterpret_cast<const float4*>(
        partial_out(schedule, piece.first_slot, number(item)) + item.column);
    const float* lse = partial_lse(schedule, piece.first_slot, number(item));
    const int stride = schedule.shape.queries * (C::kDim / 4);
    const auto load = [&](int slot) {
      return Partial{__ldcg(values + slot * stride), __ldcg(lse + slot)};
    };
    write(item, piece.slots > 8 ? blend_in_batches<kMergeBatch>(piece.slots, load)
                                : blend(piece.slots, load));
  });
}

}  // namespace kvgate::kernels::hopper::attention
