// Reads and validates a call of paged_attention, mla_decode or sparse_mla_decode.
#pragma once

#include <string>

#include "common/attention.hpp"
#include "common/reader.hpp"

namespace kvgate::kernels {

inline kvgate_dtype half_dtype(const Call& call) {
  return call.uses("fp16") ? KVGATE_F16 : KVGATE_BF16;
}

// The type of a cache's values; of its FP8 part, if it is packed.
inline kvgate_dtype cache_dtype(const Call& call) {
  if (call.uses("kv_e4m3") || call.uses("kv_656") || call.uses("kv_584")) return KVGATE_E4M3;
  if (call.uses("kv_e5m2")) return KVGATE_E5M2;
  if (call.uses("kv_e4m3_fnuz")) return KVGATE_E4M3_FNUZ;
  return half_dtype(call);
}

inline HeadRows head_rows(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype(), tensor.shape(0) > 1 ? tensor.stride(0) : 0,
          tensor.stride(1), tensor.stride(2)};
}

inline Scale read_scale(Reader& reader, std::string_view name) {
  const bool per_head = reader.call().uses("head_scales");
  const Tensor scale = reader.tensor(name, KVGATE_F32, {per_head ? Extent("KV heads") : 1});
  return {scale.data<const float>(), per_head ? 1 : 0};
}

namespace attention_detail {

inline void read_queries(Reader& reader, AttentionArgs& args, Extent qk_dim, Extent v_dim) {
  const Call& call = reader.call();
  const bool ragged = call.uses("ragged_q");
  const Extent batch = ragged ? Extent(1) : "batch";
  const Extent tokens = ragged ? "packed tokens" : "query tokens";
  const kvgate_dtype q_dtype = call.uses("q_fp8") ? cache_dtype(call) : half_dtype(call);
  const kvgate_dtype out_dtype = call.uses("q_fp8") ? KVGATE_BF16 : q_dtype;

  const Tensor q = reader.tensor("q", q_dtype, {batch, tokens, "heads", qk_dim});
  const Tensor out = reader.tensor("out", out_dtype, {batch, tokens, "heads", v_dim});
  args.q = head_rows(q);
  args.out = head_rows(out);
  if (call.find("lse")) {
    args.lse = head_rows(reader.tensor("lse", KVGATE_F32, {batch, tokens, "heads"}));
  }
  if (call.uses("q_fp8")) args.q_scale = read_scale(reader, "q_scale");
  args.q_indptr = reader.optional<int32_t>("ragged_q", "q_indptr", KVGATE_I32, {{"batch", 1}});
  if (ragged) reader.vote("max_q_tokens", "query tokens", reader.integer("max_q_tokens", 0));
  args.tokens = q.shape(0) * q.shape(1);
  args.qk_dim = static_cast<int>(q.shape(3));
  args.v_dim = static_cast<int>(out.shape(3));
}

inline Cache read_head_cache(Reader& reader, std::string_view name, std::string_view scale) {
  const kvgate_dtype dtype = cache_dtype(reader.call());
  const Tensor tensor = reader.tensor(name, dtype, {"pages", "page size", "KV heads", "head dim"});
  Cache cache{tensor.data(), dtype, tensor.stride(0), tensor.stride(1), tensor.stride(2)};
  if (dtype != half_dtype(reader.call())) cache.scale = read_scale(reader, scale);
  return cache;
}

inline void read_latent_cache(Reader& reader, AttentionArgs& args) {
  const Call& call = reader.call();
  if (call.uses("kv_584")) {
    const Tensor cache = reader.tensor("kv_cache", KVGATE_U8, {"pages", "page bytes"});
    reader.vote("kv_cache", "page size", packed_page_size(cache, 584));
    args.format = CacheFormat::mla_584;
    args.k = {cache.data(), KVGATE_U8, cache.stride(0), 576};
  } else {
    const bool packed = call.uses("kv_656");
    const kvgate_dtype dtype = packed ? KVGATE_U8 : cache_dtype(call);
    const int width = packed ? 656 : mla_latent_dim + mla_rope_dim;
    const Tensor cache = reader.tensor("kv_cache", dtype, {"pages", "page size", width});
    args.format = packed ? CacheFormat::mla_656 : CacheFormat::plain;
    args.k = {cache.data(), dtype, cache.stride(0), cache.stride(1)};
    if (!packed && dtype != half_dtype(call)) args.k.scale = read_scale(reader, "kv_scale");
  }
  args.v = args.k;
  args.v_is_k = true;
}

inline PageTable read_table(Reader& reader) {
  PageTable table;
  if (reader.call().uses("csr_table")) {
    table.indptr = reader.tensor("page_indptr", KVGATE_I32, {{"batch", 1}}).data<int32_t>();
    table.pages = reader.tensor("page_indices", KVGATE_I32, {"entries"}).data<int32_t>();
    table.lengths = reader.tensor("last_page_len", KVGATE_I32, {"batch"}).data<int32_t>();
    table.width = reader.integer("max_pages", 0);
    return table;
  }
  const bool interleaved = reader.call().uses("interleaved_table");
  const Tensor pages = interleaved ? reader.tensor("page_table", KVGATE_I32, {"batch", 2, "width"})
                                   : reader.tensor("page_table", KVGATE_I32, {"batch", "width"});
  table.pages = pages.data<int32_t>();
  table.lengths = reader.tensor("lengths", KVGATE_I32, {"batch"}).data<int32_t>();
  table.row_stride = pages.stride(0);
  table.v_offset = interleaved ? pages.stride(1) : 0;
  table.width = static_cast<int>(pages.shape(-1));
  return table;
}

inline SlotLists read_slots(Reader& reader) {
  const Tensor slots = reader.tensor("indices", KVGATE_I32, {"batch", "query tokens", "slots"});
  return {slots.data<int32_t>(), slots.stride(0), slots.stride(1),
          static_cast<int>(slots.shape(2))};
}

inline void read_score_options(Reader& reader, AttentionArgs& args) {
  const Call& call = reader.call();
  args.scale = static_cast<float>(call.real("scale"));
  if (call.integer("splits", 0) != 0) args.splits = reader.integer("splits", 0, most_splits);
  if (call.uses("softcap")) args.softcap = static_cast<float>(call.real("softcap"));
  if (call.uses("window")) args.window = reader.integer("window", 1);
  args.sinks = reader.optional<float>("sinks", "sinks", KVGATE_F32, {"heads"});
  args.alibi_slopes = reader.optional<float>("alibi", "alibi_slopes", KVGATE_F32, {"heads"});
  args.tree_mask = reader.optional<uint8_t>("tree_mask", "tree_mask", KVGATE_U8,
                                            {"batch", "query tokens", "query tokens"});
}

inline void read_sizes(const Reader& reader, AttentionArgs& args) {
  args.device = reader.finish();
  args.batch = reader.size("batch");
  args.q_tokens = reader.size("query tokens");
  args.heads = reader.size("heads");
  args.pool_pages = reader.size("pages");
  args.table.page_size = reader.size("page size");
  if (!args.v_is_k) args.kv_heads = reader.size("KV heads");
  if (args.kv_heads < 1 || args.heads % args.kv_heads != 0) {
    throw Refusal("k_cache", "expected KV heads that divide the " + std::to_string(args.heads) +
                                 " heads of q, got " + std::to_string(args.kv_heads));
  }
}

}  // namespace attention_detail

inline AttentionArgs read_attention(const Call& call, std::string_view unplaced = {}) {
  using namespace attention_detail;
  Reader reader(call, unplaced);
  AttentionArgs args;
  if (call.op() == "paged_attention") {
    read_queries(reader, args, "head dim", "head dim");
    args.k = read_head_cache(reader, "k_cache", "k_scale");
    args.v = read_head_cache(reader, "v_cache", "v_scale");
  } else {
    const int qk_dim = call.uses("kv_584") ? mla_latent_dim : mla_latent_dim + mla_rope_dim;
    read_queries(reader, args, qk_dim, mla_latent_dim);
    read_latent_cache(reader, args);
  }
  args.sparse = call.op() == "sparse_mla_decode";
  if (args.sparse) {
    args.slots = read_slots(reader);
  } else {
    args.table = read_table(reader);
  }
  read_score_options(reader, args);
  read_sizes(reader, args);
  return args;
}

}  // namespace kvgate::kernels
