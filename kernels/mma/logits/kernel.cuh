// The logits kernel. docs/mma.md describes its schedule.
#pragma once

#include "gpu/products.cuh"
#include "gpu/sm80.cuh"
#include "logits/tiles.cuh"
#include "split/pieces.cuh"

namespace kvgate::kernels::mma::paged_mqa_logits {

using namespace logits;

inline constexpr int kWarps = 12;
inline constexpr int kThreads = kWarps * kWarpSize;
inline constexpr int kMostTokens = 8;  // Of a row.
inline constexpr int kGroupHeads = 32;

// A row of the schedule is a run of a request's query tokens: as many as shared memory holds.
struct Params {
  Opening opening;
  Divisor page_size;
  Divisor runs;    // Of a request.
  Divisor groups;  // Of a token's heads.
  int run_tokens;
  LogitsArgs args;
};

struct Run {
  __device__ Run(const Params& params, int row) : request(params.runs.quotient(row)) {
    const int before = params.runs.remainder(row) * params.run_tokens;
    first_row = int64_t{request} * params.args.q_tokens + before;
    tokens = min(params.run_tokens, params.args.q_tokens - before);
  }

  int request;
  int64_t first_row;  // Of the logits.
  int tokens;
};

// Some heads of one token, padded with zeros. Each lane finds its operands side by side: those of a
// step for two octets of heads, and the weights of its heads in them.
template <int kDim>
struct HeadGroup {
  uint4 queries[kDim / 16][kGroupHeads / 16][kWarpSize];
  float4 weights[kGroupHeads / 16][4];
};

// The groups of the row's tokens follow.
template <int kDim>
struct alignas(16) Shared {
  __device__ HeadGroup<kDim>* groups() { return reinterpret_cast<HeadGroup<kDim>*>(this + 1); }

  Stage<kDim> stages[kWarps];
  int lengths[kMostTokens];
};

// Widens a run's queries into shared memory. The weights make up for both operands' shortfall, and
// for a ReLU that doubles.
template <int kDim>
__device__ void load_run(const Params& params, const Run& run, int end, Shared<kDim>& shared) {
  constexpr int kSteps = kDim / 16;
  constexpr int kBatch = 3;
  const LogitsArgs& args = params.args;
  const int items = run.tokens * params.groups.value() * kGroupHeads * kSteps;
  const int thread = static_cast<int>(threadIdx.x);
  const int length = thread < run.tokens ? args.lengths[run.first_row + thread] : 0;
#pragma unroll 1
  for (int first = thread; first < items + thread; first += kBatch * kThreads) {
    uint4 codes[kBatch] = {};
    float weights[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const unsigned item = first + i * kThreads;
      const int group = static_cast<int>(item / kSteps / kGroupHeads);
      const int head = params.groups.remainder(group) * kGroupHeads + item / kSteps % kGroupHeads;
      if (static_cast<int>(item) >= items || head >= args.heads) continue;
      const int64_t query = (run.first_row + params.groups.quotient(group)) * args.heads + head;
      codes[i] = __ldg(reinterpret_cast<const uint4*>(args.q + query * kDim) + item % kSteps);
      weights[i] = __ldg(args.weights + query);
    }
    __syncthreads();  // Other warps may still be at the last piece's queries.
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const unsigned item = first + i * kThreads;
      if (static_cast<int>(item) >= items) continue;
      HeadGroup<kDim>& group = shared.groups()[item / kSteps / kGroupHeads];
      const unsigned step = item % kSteps, head = item / kSteps % kGroupHeads;
      const uint32_t words[] = {codes[i].x, codes[i].y, codes[i].z, codes[i].w};
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        uint4& operands = group.queries[step][head / 16][head % 8 * 4 + part];
        reinterpret_cast<uint2*>(&operands)[head / 8 % 2] = Sm80::widen_neighbours(words[part]);
      }
      if (step != 0) continue;
      float4& four = group.weights[head / 16][head % 8 / 2];
      reinterpret_cast<float*>(&four)[head / 8 % 2 * 2 + head % 2] =
          weights[i] * (Sm80::kE4m3Shortfall * Sm80::kE4m3Shortfall / 2);
    }
  }
  if (thread < run.tokens) shared.lengths[thread] = min(length, end);
}

// One warp pulls a row's queries and weights into L2.
__device__ inline void prefetch_run(const Params& params, int row) {
  constexpr int kLineBytes = 128;
  if (row == kNone) return;
  const LogitsArgs& args = params.args;
  const Run run(params, row);
  const auto prefetch = [&](const void* tensor, int head_bytes) {
    const char* first = static_cast<const char*>(tensor) + run.first_row * args.heads * head_bytes;
#pragma unroll 1
    for (int byte = lane_index() * kLineBytes; byte < run.tokens * args.heads * head_bytes;
         byte += kWarpSize * kLineBytes)
      prefetch_to_l2(first + byte);
  };
  prefetch(args.q, args.dim);
  prefetch(args.weights, sizeof(float));
}

// A tile as the matrix instruction's first operands, in two halves of 16 keys.
template <int kDim>
using KeyOperands = uint4[kDim / 16][2];

// Adds a group's weighted scores for this lane's two keys of each half.
template <int kDim>
__device__ void weigh_group(float2 (&sums)[2], const KeyOperands<kDim>& keys,
                            const HeadGroup<kDim>& group) {
  float products[kGroupHeads / 16][2][8] = {};
#pragma unroll
  for (int n = 0; n < kGroupHeads / 16; ++n) {
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      const uint4 queries = group.queries[step][n][lane_index()];
#pragma unroll
      for (int half = 0; half < 2; ++half)
        mma_16x16x16<__half>(products[n][half], keys[step][half], queries);
    }
  }
#pragma unroll
  for (int n = 0; n < kGroupHeads / 16; ++n) {
    const float4 four = group.weights[n][lane_index() % 4];
    const float weights[] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      float& sum = i / 2 % 2 == 0 ? sums[i / 8].x : sums[i / 8].y;
      const float product = products[n][i / 8][i % 8];
      sum = fmaf(weights[i / 4 % 2 * 2 + i % 2], product + fabsf(product), sum);
    }
  }
}

template <int kDim>
__device__ void run_piece(const Params& params, const Piece& piece) {
  const LogitsArgs& args = params.args;
  auto& shared = dynamic_shared<Shared<kDim>>();
  const Run run(params, piece.row);
  const int first = (piece.first_tile + warp_index()) * kTileKeys;
  const int end = min(piece.end_tile * kTileKeys, piece.length);

  Stage<kDim>& stage = shared.stages[warp_index()];
  Loader<kDim, kWarps> loader(args, params.page_size, run.request, first, end, stage);
  loader.refill();
  load_run(params, run, end, shared);
  __syncthreads();
  if (piece.next != kNone && warp_index() == kWarps - 1)
    prefetch_run(params, params.opening.pieces[piece.next].row);

  const int own_key = lane_index() % 4 * 8 + fragment_row();
  const int64_t first_logit = run.first_row * args.logits_stride + own_key;
#pragma unroll 1
  for (int key = first; key < end; key += loader.kStride) {
    // Move the tile to registers, which frees its stage at once.
    wait_async_copies<0>();
    __syncwarp();
    uint4 codes[kDim / 32][2];
#pragma unroll
    for (int i = 0; i < kDim / 16; ++i) {
      codes[i / 2][i % 2] = load_matrices(
          shared_address(stage.keys) + Stage<kDim>::Tile::down_then_across(i % 2 * 16, i / 2 * 2));
    }
    const float scale = stage.scales[own_key];
    __syncwarp();
    loader.refill();

    KeyOperands<kDim> keys;
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      const uint4 pair = codes[i / 4][i % 2];
      const uint2 upper = Sm80::widen_neighbours(i / 2 % 2 == 0 ? pair.x : pair.z);
      const uint2 lower = Sm80::widen_neighbours(i / 2 % 2 == 0 ? pair.y : pair.w);
      keys[i / 2][i % 2] = {upper.x, lower.x, upper.y, lower.y};
    }

    // Score it for each query token. The first group stands apart, so that the widening goes
    // between its products. Each lane ends with one key.
    const HeadGroup<kDim>* group = shared.groups();
    float2 sums[2] = {};
    weigh_group(sums, keys, *group++);
    int left = params.groups.value() - 1;
    int64_t offset = first_logit + key;
#pragma unroll 1
    for (int token = 0;; offset += args.logits_stride) {
#pragma unroll 1
      for (; left > 0; --left) weigh_group(sums, keys, *group++);
      const float sum = add_across({add_across(sums[0], 1), add_across(sums[1], 1)}, 2);
      if (key + own_key < shared.lengths[token]) store_logit(args, offset, sum * scale);
      if (++token == run.tokens) break;
      sums[0] = sums[1] = {};
      left = params.groups.value();
    }
  }
}

template <int kDim>
__global__ void __launch_bounds__(kThreads, 1)
    logits_kernel(const __grid_constant__ Params params) {
  prefetch_opening(params.opening, blockIdx.x);
  for_each_piece(params.opening.pieces, static_cast<int>(blockIdx.x), [&](const Piece& piece) {
    if (piece.end_tile > piece.first_tile) run_piece<kDim>(params, piece);
  });
}

}  // namespace kvgate::kernels::mma::paged_mqa_logits
