// The last steps for a query: blending its partial results, its sink, and rounding its output.
#pragma once

#include <cfloat>

#include "common/attention.hpp"
#include "ptx/sm80/convert.cuh"
#include "split/merge.cuh"

namespace kvgate::kernels::attention {

// Some dims, in fours, of a query's attention over some of its keys. With no keys, zeros and -inf.
template <int kQuads>
struct Partial {
  __device__ void scale(float factor) {
#pragma unroll
    for (float4& v : quads) v = {v.x * factor, v.y * factor, v.z * factor, v.w * factor};
  }
  __device__ void add(const Partial& other, float w) {
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const float4 v = other.quads[i];
      float4& sum = quads[i];
      sum = {fmaf(v.x, w, sum.x), fmaf(v.y, w, sum.y), fmaf(v.z, w, sum.z), fmaf(v.w, w, sum.w)};
    }
  }

  float4 quads[kQuads];
  float lse;  // In base 2.
};

template <int kQuads>
__device__ Partial<kQuads> as_partial(const Merged<kQuads>& merged) {
  Partial<kQuads> partial{.lse = merged.lse};
#pragma unroll
  for (int quad = 0; quad < kQuads; ++quad) partial.quads[quad] = merged.values[quad];
  return partial;
}

// Joins load(0) to load(count - 1), in that order. Latency is the cost, so a batch's loads are all
// made at once, and those past the end repeat the last.
template <int kBatch, class Load>
__device__ auto blend_in_batches(int count, Load load) {
  decltype(load(0)) sum{};
  float weight = 0.0f;
  float top = -FLT_MAX;
#pragma unroll 1
  for (int first = 0; first < count; first += kBatch) {
    decltype(sum) parts[kBatch];
    const float old_top = top;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      parts[i] = load(min(first + i, count - 1));
      top = fmaxf(top, parts[i].lse);
    }
    const float kept = fast_exp2(old_top - top);
    sum.scale(kept);
    weight *= kept;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float w = first + i < count ? fast_exp2(parts[i].lse - top) : 0.0f;
      sum.add(parts[i], w);
      weight += w;
    }
  }
  sum.scale(weight == 0.0f ? 0.0f : __fdividef(1.0f, weight));
  sum.lse = top + __log2f(weight);
  return sum;
}

template <int kBatch, class Load>
__device__ auto blend(int count, Load load) {
  if (count == 1) return load(0);
  return count == 2 ? blend_in_batches<2>(2, load) : blend_in_batches<kBatch>(count, load);
}

struct OutputPlace {
  int request;
  int token;
  int head;
  int column;   // Of the first four dims.
  int spacing;  // From one four to the next.
};

template <int kQuads>
__device__ Partial<kQuads> with_sink(const AttentionArgs& args, int head, Partial<kQuads> result) {
  if (args.sinks == nullptr) return result;
  const Partial<kQuads> sink{{}, args.sinks[head] * kLog2e};
  return blend_in_batches<2>(2, [&](int part) { return part == 0 ? result : sink; });
}

__device__ inline void write_lse(const AttentionArgs& args, int request, int token, int head,
                                 float lse) {
  if (args.lse.data == nullptr) return;
  static_cast<float*>(args.lse.data)[args.lse.offset(request, token, head)] = lse * kLn2;
}

// Writes these dims of the output, and with dim 0 the LSE.
template <int kQuads>
__device__ void write_output(const AttentionArgs& args, OutputPlace at, Partial<kQuads> result) {
  result = with_sink(args, at.head, result);
  auto* row =
      static_cast<uint16_t*>(args.out.data) + args.out.offset(at.request, at.token, at.head);
#pragma unroll
  for (int i = 0; i < kQuads; ++i) {
    const float4 v = result.quads[i];
    *reinterpret_cast<uint2*>(row + at.column + i * at.spacing) =
        args.out.dtype == KVGATE_F16
            ? uint2{pack_pair<__half>(v.x, v.y), pack_pair<__half>(v.z, v.w)}
            : uint2{pack_pair<__nv_bfloat16>(v.x, v.y), pack_pair<__nv_bfloat16>(v.z, v.w)};
  }
  if (at.column == 0) write_lse(args, at.request, at.token, at.head, result.lse);
}

}  // namespace kvgate::kernels::attention
