// The last steps for a query: blending its partial results, its sink, and rounding its output.
#pragma once

#include <cfloat>

#include "hopper/attention/config.cuh"
#include "hopper/common/convert.cuh"
#include "hopper/common/merge.cuh"

namespace kvgate::kernels::hopper::attention {

// Four dims of a query's attention over some of its keys. With no keys, zeros and -inf.
struct Partial {
  float4 values;
  float lse;  // In base 2.
};

// Joins load(0) to load(count - 1), in that order. Latency is the cost, so a batch's loads are all
// made at once, and those past the end repeat the last.
template <int kBatch, class Load>
__device__ Partial blend_in_batches(int count, Load load) {
  float4 sum{};
  float weight = 0.0f;
  float top = -FLT_MAX;
#pragma unroll 1
  for (int first = 0; first < count; first += kBatch) {
    Partial parts[kBatch];
    const float old_top = top;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      parts[i] = load(min(first + i, count - 1));
      top = fmaxf(top, parts[i].lse);
    }
    const float kept = fast_exp2(old_top - top);
    sum = {sum.x * kept, sum.y * kept, sum.z * kept, sum.w * kept};
    weight *= kept;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float4 v = parts[i].values;
      const float w = first + i < count ? fast_exp2(parts[i].lse - top) : 0.0f;
      sum = {fmaf(v.x, w, sum.x), fmaf(v.y, w, sum.y), fmaf(v.z, w, sum.z), fmaf(v.w, w, sum.w)};
      weight += w;
    }
  }
  const float norm = weight == 0.0f ? 0.0f : __fdividef(1.0f, weight);
  return {{sum.x * norm, sum.y * norm, sum.z * norm, sum.w * norm}, top + __log2f(weight)};
}

template <class Load>
__device__ Partial blend(int count, Load load) {
  if (count == 1) return load(0);
  return count <= 4 ? blend_in_batches<2>(count, load) : blend_in_batches<8>(count, load);
}

struct OutputPlace {
  int request;
  int token;
  int head;
  int column;
};

// Writes four dims of the output, and with the first four the LSE.
__device__ inline void write_output(const AttentionArgs& args, OutputPlace at, Partial result) {
  if (args.sinks != nullptr) {
    const Partial sink{{}, args.sinks[at.head] * kLog2e};
    result = blend_in_batches<2>(2, [&](int part) { return part == 0 ? result : sink; });
  }
  const float4 v = result.values;
  auto* row =
      static_cast<uint16_t*>(args.out.data) + args.out.offset(at.request, at.token, at.head);
  *reinterpret_cast<uint2*>(row + at.column) =
      args.out.dtype == KVGATE_F16
          ? uint2{pack_pair<__half>(v.x, v.y), pack_pair<__half>(v.z, v.w)}
          : uint2{pack_pair<__nv_bfloat16>(v.x, v.y), pack_pair<__nv_bfloat16>(v.z, v.w)};
  if (at.column == 0 && args.lse.data != nullptr) {
    static_cast<float*>(args.lse.data)[args.lse.offset(at.request, at.token, at.head)] =
        result.lse * kLn2;
  }
}

}  // namespace kvgate::kernels::hopper::attention
