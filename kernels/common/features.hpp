// Every feature of each operator, with the abilities that the kernels here share.
#pragma once

#define KVGATE_ATTENTION_FEATURES                                                   \
  "lse,splits,graph,validates,fp16,multi_token,kv_e4m3,kv_e5m2,kv_e4m3_fnuz,q_fp8," \
  "strided_cache,strided_q,sinks"
#define KVGATE_TABLE_FEATURES "tree_mask,ragged_q,strided_table,interleaved_table,csr_table"

namespace kvgate::kernels::features {

inline constexpr const char* paged_attention = KVGATE_ATTENTION_FEATURES
    "," KVGATE_TABLE_FEATURES ",head_scales,window,softcap,alibi,hnd_cache";
inline constexpr const char* mla_decode =
    KVGATE_ATTENTION_FEATURES "," KVGATE_TABLE_FEATURES ",kv_656,kv_584";
inline constexpr const char* sparse_mla_decode = KVGATE_ATTENTION_FEATURES ",kv_656,kv_584";
inline constexpr const char* paged_mqa_logits =
    "graph,validates,multi_token,strided_cache,strided_table,kv_e4m3_fnuz,preshuffled,bf16_logits,"
    "strided_logits";
inline constexpr const char* topk = "graph,validates,page_lookup,nan_scores";
inline constexpr const char* block_sparse_attention =
    "lse,graph,validates,fp16,multi_token,strided_q,full_blocks,write_order,broadcast_blocks";
inline constexpr const char* merge_states =
    "lse,graph,validates,fp16,fp32_partials,empty_parts,unwritten_parts";
inline constexpr const char* kv_append =
    "graph,validates,fp16,kv_e4m3,kv_e5m2,kv_e4m3_fnuz,head_scales,hnd_cache,strided_cache,"
    "strided_new,latent_cache,kv_656,kv_584,indexer_cache,preshuffled,pow2_scales";

}  // namespace kvgate::kernels::features

#undef KVGATE_ATTENTION_FEATURES
#undef KVGATE_TABLE_FEATURES
