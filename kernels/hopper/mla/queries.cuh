// Where a query's inputs and results are, and the last step of its softmax.
#pragma once

#include <cstdint>

#include "hopper/common/base_two.cuh"
#include "hopper/common/convert.cuh"
#include "hopper/common/merge.cuh"
#include "hopper/mla/params.hpp"

namespace kvgate::kernels::hopper::mla {

class Query {
 public:
  __device__ Query(const Params& params, int row, int in_row) {
    const int index = row * params.schedule.shape.queries + in_row;
    const int token = params.by_heads.quotient(index);
    request_ = params.by_tokens.quotient(token);
    token_ = params.by_tokens.remainder(token);
    head_ = params.by_heads.remainder(index);
  }

  template <class Element>
  __device__ Element* in(const HeadRows& tensor) const {
    return static_cast<Element*>(tensor.data) + tensor.offset(request_, token_, head_);
  }

  // What the sink leaves of the output. Here and below, `lse` is in base 2.
  __device__ float share_beside_sink(const AttentionArgs& args, float lse) const {
    if (args.sinks == nullptr || lse == -INFINITY) return 1.0f;
    return __fdividef(1.0f, 1.0f + exp2f(args.sinks[head_] * kLog2e - lse));
  }

  __device__ void write_lse(const AttentionArgs& args, float lse) const {
    if (args.lse.data != nullptr) *in<float>(args.lse) = lse * kLn2;
  }

 private:
  int request_;
  int token_;
  int head_;
};

// Where the merge writes. Held is Params, or a reference to them.
template <class Held>
struct MergedOutput {
  template <int kQuads>
  __device__ void write(const Merged<kQuads>& merged) const {
    const AttentionArgs& args = params.args;
    const Query query(params, merged.at.row, merged.at.query);
    const float share = query.share_beside_sink(args, merged.lse);
    const auto pack = [&](float low, float high) {
      return args.out.dtype == KVGATE_F16 ? pack_pair<__half>(low * share, high * share)
                                          : pack_pair<__nv_bfloat16>(low * share, high * share);
    };
    uint16_t* out = query.in<uint16_t>(args.out) + merged.at.column;
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const float4 v = merged.values[quad];
      *reinterpret_cast<uint2*>(out + quad * merged.at.spacing) = {pack(v.x, v.y), pack(v.z, v.w)};
    }
    if (merged.at.column == 0) query.write_lse(args, merged.lse);
  }

  Held params;
};

}  // namespace kvgate::kernels::hopper::mla
