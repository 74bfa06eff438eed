// paged_mqa_logits in FP32. A block takes one segment of one row, a tile of heads at a time.
#include "common/check_tables.hpp"
#include "common/logits.hpp"
#include "cuda/dots.cuh"

namespace kvgate::kernels::cuda {
namespace {

constexpr int segment_keys = 512;
constexpr int tile_heads = 16;

struct Segment {
  int64_t row;
  int first;
  int count;

  __device__ const uint8_t* page(const LogitsArgs& args, int i) const {
    const int32_t* pages = args.pages(static_cast<int>(row / args.q_tokens));
    return args.page(pages[(first + i) / args.page_size]);
  }
  __device__ int token(const LogitsArgs& args, int i) const { return (first + i) % args.page_size; }
};

// Adds the share of the heads in q to each key's sum.
__device__ void add_heads(const LogitsArgs& args, const Segment& segment, const float* q,
                          const float* weights, float* sums) {
  for (int pass = 0; pass < segment.count; pass += keys_per_pass) {
    const int i = pass + threadIdx.x / key_lanes;
    const bool live = i < segment.count;
    const uint8_t* page = live ? segment.page(args, i) : nullptr;
    const int token = segment.token(args, i);
    float dots[tile_heads];
    dot_key(q, args.dim, live, [&](int d) { return args.key_run(page, token, d); }, dots);
    if (threadIdx.x % key_lanes != 0) continue;
    float sum = sums[i];
#pragma unroll
    for (int h = 0; h < tile_heads; ++h) sum += weights[h] * fmaxf(dots[h], 0.0f);
    sums[i] = sum;
  }
}

__global__ void __launch_bounds__(block_threads)
    score_segment(const __grid_constant__ LogitsArgs args, int segments) {
  __shared__ float sums[segment_keys];
  __shared__ float weights[tile_heads];
  extern __shared__ float4 q[];
  const int64_t row = blockIdx.x / segments;
  const int first = blockIdx.x % segments * segment_keys;
  const Segment segment{row, first, smaller(segment_keys, args.lengths[row] - first)};
  if (segment.count <= 0) return;

  for (int i = threadIdx.x; i < segment_keys; i += block_threads) sums[i] = 0.0f;
  for (int head = 0; head < args.heads; head += tile_heads) {
    const int heads = smaller(tile_heads, args.heads - head);
    load_queries<tile_heads>(&q[0].x, heads, args.dim,
                             [&](int h, int d) { return args.query_run(row, head + h, d); });
    if (const int h = threadIdx.x; h < tile_heads) {
      weights[h] = h < heads ? args.weights[row * args.heads + head + h] : 0.0f;
    }
    __syncthreads();
    add_heads(args, segment, &q[0].x, weights, sums);
    __syncthreads();
  }
  for (int i = threadIdx.x; i < segment.count; i += block_threads) {
    const float scale = args.key_scale(segment.page(args, i), segment.token(args, i));
    store(args.logits, args.logits_dtype, row * args.logits_stride + first + i, sums[i] * scale);
  }
}

struct Logits {
  Needs query(const Call& call) {
    require_head_dim(read_logits(call).dim);
    return {};
  }

  void plan(const Call& call) { check_tables(call, read_logits(call)); }

  void run(const Call& call) {
    const LogitsArgs args = read_logits(call);
    const int segments = static_cast<int>(divide_up(args.max_len, segment_keys));
    const std::size_t q_bytes = sizeof(float) * tile_heads * args.dim;
    launch(score_segment, {args.rows() * segments, block_threads, q_bytes}, call, args, segments);
  }
};

const bool logits_added = add<Logits>("paged_mqa_logits", features::paged_mqa_logits,
                                      "arithmetic=fp32,determinism=batch_invariant");

}  // namespace
}  // namespace kvgate::kernels::cuda
