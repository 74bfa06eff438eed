// The last step for a query: its sink, and the rounding of its output.
#pragma once

#include "hopper/attention/config.cuh"
#include "hopper/common/convert.cuh"
#include "hopper/common/merge.cuh"

namespace kvgate::kernels::hopper::attention {

__device__ inline void normalise(const merge_detail::Blend& blend, Merged& merged) {
  const float norm = blend.weight == 0.0f ? 0.0f : __fdividef(1.0f, blend.weight);
  merged.values = {blend.sum.x * norm, blend.sum.y * norm, blend.sum.z * norm, blend.sum.w * norm};
  merged.lse = blend.top + __log2f(blend.weight);
}

// Writes four dims of the output, and with the first four the LSE.
__device__ inline void write_output(const AttentionArgs& args, int token, int head, Merged result) {
  if (args.sinks != nullptr) {
    merge_detail::Blend blend;
    const float sink = args.sinks[head] * kLog2e;
    blend.top = fmaxf(blend.top, fmaxf(result.lse, sink));
    blend.add(result.values, result.lse);
    blend.add({}, sink);
    normalise(blend, result);
  }
  const float4 v = result.values;
  auto* row = static_cast<uint16_t*>(args.out.data) + args.out.offset(result.row, token, head);
  *reinterpret_cast<uint2*>(row + result.column) =
      args.out.dtype == KVGATE_F16
          ? uint2{pack_pair<__half>(v.x, v.y), pack_pair<__half>(v.z, v.w)}
          : uint2{pack_pair<__nv_bfloat16>(v.x, v.y), pack_pair<__nv_bfloat16>(v.z, v.w)};
  if (result.column == 0 && args.lse.data != nullptr) {
    static_cast<float*>(args.lse.data)[args.lse.offset(result.row, token, head)] =
        result.lse * kLn2;
  }
}

}  // namespace kvgate::kernels::hopper::attention
