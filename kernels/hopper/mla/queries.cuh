// Where a query's inputs and results are, and the last step of its softmax.
#pragma once

#include <cstdint>

#include "hopper/mla/params.hpp"
#include "ptx/sm80/convert.cuh"
#include "ptx/sm80/math.cuh"
#include "split/merge.cuh"

namespace kvgate::kernels::hopper::mla {

// The page table's entries for a dense row.
__device__ inline const int32_t* pages_of(const Params& params, int row) {
  return params.args.table.row(params.runs == nullptr ? row : params.runs[row].request);
}

class Query {
 public:
  __device__ Query(const Params& params, int row, int in_row) {
    const int index = row * params.row_queries + in_row;
    const int token = params.by_heads.quotient(index);
    request_ = params.by_tokens.quotient(token);
    token_ = params.by_tokens.remainder(token);
    head_ = params.by_heads.remainder(index);
    if (params.runs == nullptr) return;
    const TokenRange run = params.runs[row].tokens;
    token_ -= params.by_tokens.value() - run.count;
    is_padding_ = token_ < 0;
    token_ = run.first + max(token_, 0);
  }

  __device__ bool is_padding() const { return is_padding_; }

  __device__ int64_t offset(const HeadRows& tensor) const {
    return tensor.offset(request_, token_, head_);
  }
  template <class Element>
  __device__ Element* in(const HeadRows& tensor) const {
    return static_cast<Element*>(tensor.data) + offset(tensor);
  }

  // In base 2. Without sinks it is -inf.
  __device__ float sink(const AttentionArgs& args) const {
    return args.sinks == nullptr ? -INFINITY : args.sinks[head_] * kLog2e;
  }

 private:
  int request_;
  int token_;
  int head_;
  bool is_padding_ = false;
};

// Where a query's results go. Here `lse` is in base 2.
class Destination {
 public:
  __device__ Destination(const AttentionArgs& args, const Query& query)
      : out_(query.is_padding() ? nullptr : query.in<uint16_t>(args.out)),
        lse_(query.is_padding() || args.lse.data == nullptr ? nullptr : query.in<float>(args.lse)),
        sink_(query.sink(args)),
        is_fp16_(args.out.dtype == KVGATE_F16) {}

  // Keeps the compiler from putting off this work until the first use.
  __device__ Destination& worked_out() {
    asm volatile("" : "+l"(out_), "+l"(lse_), "+f"(sink_));
    return *this;
  }

  // What the sink leaves of the output.
  __device__ float share_beside_sink(float lse) const {
    if (sink_ == -INFINITY || lse == -INFINITY) return 1.0f;
    return __fdividef(1.0f, 1.0f + exp2f(sink_ - lse));
  }

  __device__ void write_lse(float lse) const {
    if (lse_ != nullptr) *lse_ = lse * kLn2;
  }

  template <int kQuads>
  __device__ void write(const Merged<kQuads>& merged) const {
    if (out_ == nullptr) return;
    const float share = share_beside_sink(merged.lse);
    const auto pack = [&](float low, float high) {
      return is_fp16_ ? pack_pair<__half>(low * share, high * share)
                      : pack_pair<__nv_bfloat16>(low * share, high * share);
    };
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const float4 v = merged.values[quad];
      *reinterpret_cast<uint2*>(out_ + merged.at.column + quad * merged.at.spacing) = {
          pack(v.x, v.y), pack(v.z, v.w)};
    }
    if (merged.at.column == 0) write_lse(merged.lse);
  }

 private:
  uint16_t* out_;
  float* lse_;
  float sink_;
  bool is_fp16_;
};

// Where the merge writes. Held is Params, or a reference to them.
template <class Held>
struct MergedOutput {
  __device__ bool has(int /*row*/, int /*query*/) const { return true; }

  __device__ Destination of(int row, int query) const {
    return Destination(params.args, Query(params, row, query)).worked_out();
  }

  template <int kQuads>
  __device__ void write(const Merged<kQuads>& merged) const {
    of(merged.at.row, merged.at.query).write(merged);
  }

  Held params;
};

}  // namespace kvgate::kernels::hopper::mla
