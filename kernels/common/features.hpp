// Every feature of each operator, with the abilities that the kernels here share.
#pragma once

#define KVGATE_ATTENTION_FEATURES                                                   \
  "lse,splits,graph,validates,fp16,multi_token,kv_e4m3,kv_e5m2,kv_e4m3_fnuz,q_fp8," \
  "strided_cache,strided_q,sinks"
#define KVGATE_TABLE_FEATURES "tree_mask,ragged_q,strided_table,interleaved_table,csr_table"
#define KVGATE_HEAD_FEATURES                                                                     \
  "head_scales,hnd_cache,packed_kv,outer_heads,kv_strides,narrow_v,kv_e4m3_token,kv_int8_token," \
  "kv_q8_0,kv_q4_0,kv_nvfp4"
#define KVGATE_LATENT_FEATURES "latent_sizes,kv_656,kv_584,kv_528,kv_288"

namespace kvgate::kernels::features {

inline constexpr const char* paged_attention = KVGATE_ATTENTION_FEATURES
    "," KVGATE_TABLE_FEATURES "," KVGATE_HEAD_FEATURES ",window,chunk,softcap,alibi,selected_pages";
inline constexpr const char* mla_decode =
    KVGATE_ATTENTION_FEATURES "," KVGATE_TABLE_FEATURES "," KVGATE_LATENT_FEATURES;
inline constexpr const char* sparse_mla_decode = KVGATE_ATTENTION_FEATURES
    "," KVGATE_LATENT_FEATURES
    ",index_counts,extra_pool,extra_kv_656,extra_kv_584,extra_kv_528,extra_kv_288";
inline constexpr const char* paged_mqa_logits =
    "graph,validates,multi_token,strided_cache,strided_table,kv_e4m3_fnuz,preshuffled,bf16_logits,"
    "strided_logits,ragged_q,kv_mxfp4";
inline constexpr const char* select_pages =
    "graph,validates,multi_token,strided_cache,strided_table";
inline constexpr const char* norm_rope_append =
    "graph,validates,fp16,kv_e4m3,kv_e5m2,kv_e4m3_fnuz,head_scales,hnd_cache,packed_kv,outer_heads,"
    "kv_strides,strided_cache,strided_new,qk_norm,unit_offset,partial_rope,neighbour_pairs";
inline constexpr const char* topk = "graph,validates,page_lookup,nan_scores";
inline constexpr const char* block_sparse_attention =
    "lse,graph,validates,fp16,multi_token,strided_q,full_blocks,write_order,broadcast_blocks";
inline constexpr const char* merge_states =
    "lse,graph,validates,fp16,fp32_partials,empty_parts,unwritten_parts";
inline constexpr const char* kv_append =
    "graph,validates,fp16,kv_e4m3,kv_e5m2,kv_e4m3_fnuz,strided_cache,strided_new,latent_cache,"
    "indexer_cache,preshuffled,pow2_scales,kv_mxfp4," KVGATE_HEAD_FEATURES
    "," KVGATE_LATENT_FEATURES;

}  // namespace kvgate::kernels::features

#undef KVGATE_ATTENTION_FEATURES
#undef KVGATE_TABLE_FEATURES
#undef KVGATE_HEAD_FEATURES
#undef KVGATE_LATENT_FEATURES
