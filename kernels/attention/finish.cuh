// Turns the results of a piece's warps into outputs, merging them with other pieces' if need be.
#pragma once

#include "attention/accumulator.cuh"
#include "attention/output.cuh"
#include "ptx/sm80/barrier.cuh"
#include "split/merge.cuh"

namespace kvgate::kernels::attention {

// One thread's dims of one query of one of the block's KV heads.
struct Item {
  int block_head;
  int index;   // Among the block's queries of that KV head.
  int number;  // Among those of the row.
  OutputPlace place;
};

// Deals the block's outputs to its threads, kQuads times four dims at a time.
template <class C, int kQuads, class Visit>
__device__ void for_each_item(const Params& params, const Role& role, const Segment& segment,
                              Visit visit) {
  constexpr unsigned kLanes = C::kValueDim / 4 / kQuads;
  const BlockLayout& layout = params.layout;
  const unsigned count = block_queries(params, segment) * kLanes << layout.log_heads;
#pragma unroll 1
  for (unsigned item = threadIdx.x; item < count; item += blockDim.x) {
    const int block_head = static_cast<int>(item / kLanes) & (layout.heads() - 1);
    const int index = static_cast<int>(item / kLanes) >> layout.log_heads;
    const Query query(params, role.first_head + block_head, first_query(params) + index);
    visit(Item{block_head,
               index,
               query.token * params.args.heads + query.head,
               {segment.request, segment.tokens.first + query.token, query.head,
                static_cast<int>(item % kLanes * 4), kLanes * 4}});
  }
}

// Blends the results of the teams that took turns at a KV head's keys.
template <class C, int kQuads>
__device__ Partial<kQuads> blend_turns(const BlockLayout& layout, const Item& item) {
  const unsigned row = static_cast<unsigned>(item.index) % C::kQueries;
  const int first_warp = (item.block_head << (layout.log_turns + layout.log_team_warps)) +
                         static_cast<unsigned>(item.index) / C::kQueries;
  return blend<kQuads == 1 ? kMostWarps : 4>(layout.turns(), [&](int turn) {
    const WarpResult<C>& result =
        warp_memory<C>(first_warp + (turn << layout.log_team_warps)).result;
    Partial<kQuads> part;
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      part.quads[i] = *reinterpret_cast<const float4*>(
          &result.out[row][item.place.column + i * item.place.spacing]);
    }
    part.lse = result.lse[row];
    return part;
  });
}

template <int kQuads>
__device__ void write_partial(const Schedule& schedule, int slot, const Item& item,
                              const Partial<kQuads>& part) {
  float* row = partial_out(schedule, slot, item.number) + item.place.column;
#pragma unroll
  for (int i = 0; i < kQuads; ++i)
    *reinterpret_cast<float4*>(row + i * item.place.spacing) = part.quads[i];
  if (item.place.column == 0) *partial_lse(schedule, slot, item.number) = part.lse;
}

// Blends the partial results of all the pieces of a row.
__device__ inline Partial<1> blend_pieces(const Schedule& schedule, const Piece& piece,
                                          const Item& item) {
  const float* first = partial_out(schedule, piece.first_slot, item.number) + item.place.column;
  const float* lse = partial_lse(schedule, piece.first_slot, item.number);
  const int stride = schedule.shape.queries * schedule.shape.width / 4;
  const auto load = [&](int slot) {
    return Partial<1>{{__ldcg(reinterpret_cast<const float4*>(first) + slot * stride)},
                      __ldcg(lse + slot)};
  };
  return piece.slots <= 4 ? blend_in_batches<4>(piece.slots, load)
                          : blend_in_batches<kMergeBatch>(piece.slots, load);
}

// Whether this block is the last of `blocks` to get here, in which case it sees what they all
// wrote. The count wraps to zero, ready for the next run.
__device__ inline bool arrives_last(unsigned* arrivals, int blocks) {
  __syncthreads();
  unsigned before = 0;
  if (threadIdx.x == 0) before = count_arrival(arrivals, blocks - 1);
  return __syncthreads_or(static_cast<int>(before) == blocks - 1) != 0;
}

// Writes the output, or this piece's part of it.
template <class C, int kQuads>
__device__ void write_piece(const Params& params, const Role& role, const Piece& piece,
                            const Segment& segment) {
  for_each_item<C, kQuads>(params, role, segment, [&](const Item& item) {
    const auto result = blend_turns<C, kQuads>(params.layout, item);
    if (piece.slot == kNone) {
      write_output(params.args, item.place, result);
    } else {
      write_partial(params.schedule, piece.slot, item, result);
    }
  });
}

template <class C>
__device__ void finish_piece(const Params& params, const Role& role, const Piece& piece,
                             const Segment& segment) {
  // With more outputs than threads, a thread takes more of each query rather than several queries.
  const int outputs = block_queries(params, segment) * C::kValueDim / 4;
  if (C::kQueries > 8 || outputs > params.layout.turns() * kWarpSize) {
    write_piece<C, 4>(params, role, piece, segment);
  } else {
    write_piece<C, 1>(params, role, piece, segment);
  }

  // The last piece of a row to finish merges them all.
  if (piece.slot == kNone || params.arrivals == nullptr) return;
  unsigned* arrivals =
      params.arrivals + (piece.row * gridDim.z + blockIdx.z) * gridDim.x + blockIdx.x;
  if (!arrives_last(arrivals, piece.slots)) return;
  for_each_item<C, 1>(params, role, segment, [&](const Item& item) {
    write_output(params.args, item.place, blend_pieces(params.schedule, piece, item));
  });
}

}  // namespace kvgate::kernels::attention
