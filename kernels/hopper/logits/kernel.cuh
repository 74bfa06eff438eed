// The logits kernel. docs/hopper-attention.md describes its schedule.
#pragma once

#include "common/logits.hpp"
#include "logits/tiles.cuh"
#include "ptx/sm80/mma.cuh"
#include "ptx/sm90/barrier.cuh"
#include "ptx/sm90/wgmma.cuh"
#include "split/divisor.hpp"
#include "split/pieces.cuh"
#include "split/schedule.hpp"

namespace kvgate::kernels::hopper {

using namespace logits;

// More warps, or a second stage for each, only lengthen the queues at DRAM.
inline constexpr int kWarps = 12;
inline constexpr int kThreads = kWarps * kWarpSize;
inline constexpr int kMostTokens = 8;
inline constexpr int kQueryRowBytes = 128;

struct Params {
  Opening opening;
  Divisor page_size;
  LogitsArgs args;
};

// Heads are padded with zeros to kPaddedHeads.
template <int kPaddedHeads, int kHeadDim>
struct Config {
  static constexpr int kHeads = kPaddedHeads;
  static constexpr int kDim = kHeadDim;

  static constexpr int kDimSteps = kDim / 32;
  using Stage = logits::Stage<kDim>;
  using Tile = Stage::Tile;

  // A launch has room for only as many queries as there are tokens.
  struct Shared {
    Stage stages[kWarps];
    float weights[kMostTokens][kHeads];
    int lengths[kMostTokens];
    alignas(1024) char queries[kMostTokens][kHeads * kQueryRowBytes];
  };
};

// Queues a request's queries, weights and lengths, as one group.
template <class C>
__device__ void load_request(const LogitsArgs& args, int request, typename C::Shared& shared) {
  constexpr int kChunks = C::kDim / kChunkBytes;
  const int64_t first_row = int64_t{request} * args.q_tokens;
#pragma unroll 1
  for (unsigned item = threadIdx.x; item < args.q_tokens * C::kHeads * kChunks; item += kThreads) {
    const int chunk = item % kChunks;
    const int head = item / kChunks % C::kHeads;
    const int token = item / kChunks / C::kHeads;
    const bool real = head < args.heads;
    const int64_t query = (first_row + token) * args.heads + (real ? head : 0);
    copy_async(shared_address(shared.queries[token]) + swizzle_128(head, chunk),
               args.q + query * C::kDim + chunk * kChunkBytes, real);
    if (chunk != 0) continue;

    // The four of every 16 heads that meet in one lane get their weights side by side.
    const int place = head / 16 * 16 + head % 8 / 2 * 4 + head / 8 % 2 * 2 + head % 2;
    copy_word_async(shared_address(&shared.weights[token][place]), args.weights + query, real);
    if (head == 0)
      copy_word_async(shared_address(&shared.lengths[token]), args.lengths + first_row + token);
  }
  commit_async_copies();
}

// The weighted sum over heads for this lane's key, of a tile in two halves of 16.
template <class C>
__device__ float weigh_heads(const uint4 (&keys)[2][C::kDimSteps], Descriptor queries,
                             const float* weights) {
  float products[2][C::kHeads / 2];
  wgmma_begin();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int step = 0; step < C::kDimSteps; ++step) {
      wgmma<__nv_fp8_e4m3>(products[half], keys[half][step], queries + 32 * step, step > 0);
    }
    wgmma_commit();
  }
  float4 fours[C::kHeads / 16];
#pragma unroll
  for (int run = 0; run < C::kHeads / 16; ++run) {
    fours[run] = reinterpret_cast<const float4*>(weights)[4 * run + lane_index() % 4];
  }

  // A lane has a quarter of the heads, for two keys of each half.
  const auto sum_half = [&](float (&half)[C::kHeads / 2]) {
    pin(half);
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < C::kHeads / 2; ++i) {
      const float weight[] = {fours[i / 8].x, fours[i / 8].y, fours[i / 8].z, fours[i / 8].w};
      sums[i % 4] += weight[i / 4 % 2 * 2 + i % 2] * fmaxf(half[i], 0.0f);
    }
    return add_across({sums[0] + sums[1], sums[2] + sums[3]}, 1);
  };
  wgmma_wait<1>();
  const float early = sum_half(products[0]);
  wgmma_wait<0>();
  return add_across({early, sum_half(products[1])}, 2);
}

template <class C>
__device__ void run_piece(const Params& params, const Piece& piece) {
  const LogitsArgs& args = params.args;
  auto& shared = dynamic_shared<typename C::Shared>();
  const int warp = warp_index();
  const int first = (piece.first_tile + warp) * kTileKeys;
  const int end = min(piece.end_tile * kTileKeys, piece.length);

  // Start every load, then wait for the queries, which wgmma reads from shared memory.
  auto& stage = shared.stages[warp];
  Loader<C::kDim, kWarps> loader(args, params.page_size, piece.row, first, end, stage);
  load_request<C>(args, piece.row, shared);
  loader.refill();
  wait_async_copies<1>();
  fence_async_proxy();
  __syncthreads();

  // A warpgroup goes on while its first warp has keys.
  const int warpgroup_end = end + warp % 4 * kTileKeys;
  const int own_key = lane_index() % 4 * 8 + lane_index() / 4;

  for (int key = first; key < warpgroup_end; key += loader.kStride) {
    // Move the tile to registers, which frees its stage at once.
    wait_async_copies<0>();
    __syncwarp();
    uint4 keys[2][C::kDimSteps];
#pragma unroll
    for (int i = 0; i < 2 * C::kDimSteps; ++i) {
      keys[i % 2][i / 2] = load_matrices(shared_address(stage.keys) +
                                         C::Tile::down_then_across(i % 2 * 16, i / 2 * 2));
    }
    const float scale = stage.scales[own_key];
    __syncwarp();
    loader.refill();

    // Score it for each query token. Each lane ends with one key.
#pragma unroll 1
    for (int token = 0; token < args.q_tokens; ++token) {
      const Descriptor queries(shared_address(shared.queries[token]));
      const float sum = weigh_heads<C>(keys, queries, shared.weights[token]);
      if (key + own_key < min(end, shared.lengths[token])) {
        const int64_t row = int64_t{piece.row} * args.q_tokens + token;
        store_logit(args, row * args.logits_stride + key + own_key, sum * scale);
      }
    }
  }
}

template <class C>
__global__ void __launch_bounds__(kThreads, 1)
    logits_kernel(const __grid_constant__ Params params) {
  prefetch_opening(params.opening, blockIdx.x);
  Piece piece = params.opening.pieces[blockIdx.x];
  while (true) {
    const Piece next = params.opening.pieces[max(piece.next, 0)];
    if (piece.row != kNone && piece.end_tile > piece.first_tile) run_piece<C>(params, piece);
    if (piece.next == kNone) return;
    piece = next;
    __syncthreads();
  }
}

}  // namespace kvgate::kernels::hopper
