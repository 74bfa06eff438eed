// Where a query's inputs and results are, and the last step of its softmax.
#pragma once

#include <cstdint>
#include <numbers>

#include "common/attention.hpp"

namespace kvgate::kernels::hopper::mla {

inline constexpr float kLog2E = std::numbers::log2e_v<float>;
inline constexpr float kLn2 = std::numbers::ln2_v<float>;

class Query {
 public:
  // `index` counts the heads of all tokens of the batch.
  __device__ Query(const AttentionArgs& args, unsigned index)
      : request_(index / args.heads / args.q_tokens),
        token_(index / args.heads % args.q_tokens),
        head_(index % args.heads) {}

  template <class Element>
  __device__ Element* in(const HeadRows& tensor) const {
    return static_cast<Element*>(tensor.data) + tensor.offset(request_, token_, head_);
  }

  // What the sink leaves of the output. Here and below, `lse` is in base 2.
  __device__ float share_beside_sink(const AttentionArgs& args, float lse) const {
    if (args.sinks == nullptr || lse == -INFINITY) return 1.0f;
    return __frcp_rn(1.0f + exp2f(args.sinks[head_] * kLog2E - lse));
  }

  __device__ void write_lse(const AttentionArgs& args, float lse) const {
    if (args.lse.data != nullptr) *in<float>(args.lse) = lse * kLn2;
  }

 private:
  int request_;
  int token_;
  int head_;
};

}  // namespace kvgate::kernels::hopper::mla
