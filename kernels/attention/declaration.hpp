// What both libraries tell the harness of their paged attention.
#pragma once

#include <string>

#include "attention/shape.hpp"
#include "common/attention.hpp"
#include "kvgate/kernel.hpp"

namespace kvgate::kernels::attention {

inline constexpr const char* kFeatures =
    "lse,splits,graph,validates,fp16,multi_token,kv_e4m3,kv_e5m2,q_fp8,head_scales,window,"
    "softcap,sinks,alibi,tree_mask,ragged_q,hnd_cache,strided_cache,strided_q,strided_table,"
    "interleaved_table,csr_table,chunk,packed_kv,outer_heads,kv_strides,narrow_v,"
    "selected_pages";
inline constexpr const char* kDeclaration = "determinism=rerun,arithmetic=tensor_core";

inline bool shares_prefix(const Setup& setup) {
  const std::string given = setup.option("prefix", "own");
  if (given == "own" || given == "shared") return given == "shared";
  throw Refusal("prefix", "expected own or shared, got \"" + given + "\"");
}

inline std::string declaration_for(const AttentionArgs& args) {
  if (args.k.dtype == KVGATE_BF16) return "";
  return "probabilities=fp16,prescale=" + std::to_string(kHalfPrescale);
}

}  // namespace kvgate::kernels::attention
