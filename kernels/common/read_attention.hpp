// Reads and validates a call of any of the attention operators.
#pragma once

#include <string>

#include "common/attention.hpp"
#include "common/read_bundle.hpp"
#include "common/read_cache.hpp"

namespace kvgate::kernels {

inline HeadRows head_rows(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype(), tensor.shape(0) > 1 ? tensor.stride(0) : 0,
          tensor.stride(1), tensor.stride(2)};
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
  args.will_be_ragged = ragged;
  if (ragged) reader.vote("max_q_tokens", "query tokens", reader.integer("max_q_tokens", 0));
  args.tokens = q.shape(0) * q.shape(1);
  args.qk_dim = static_cast<int>(q.shape(3));
  args.v_dim = static_cast<int>(out.shape(3));
}

// A request's keys are one page, as long as they are.
inline Cache read_unpaged(Reader& reader, std::string_view name) {
  const Tensor tensor =
      reader.tensor(name, half_dtype(reader.call()), {"batch", "keys", "KV heads", "head dim"});
  return cache_in(tensor, static_cast<int>(tensor.shape(3)));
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

inline SlotLists read_slots(Reader& reader, const std::string& prefix) {
  const Tensor slots =
      reader.tensor(prefix + "indices", KVGATE_I32, {"batch", "query tokens", Extent::any()});
  return {slots.data<int32_t>(), slots.stride(0), slots.stride(1), static_cast<int>(slots.shape(2)),
          reader.optional<int32_t>("index_counts", prefix + "index_counts", KVGATE_I32, {"batch"})};
}

inline ExtraPool read_extra_pool(Reader& reader) {
  return {read_latent_cache(reader, "extra_", {"extra pages", "extra page size"}),
          read_slots(reader, "extra_"), reader.size("extra page size")};
}

inline SelectedPages read_selected(Reader& reader, const AttentionArgs& args) {
  const Tensor pages = reader.tensor("selected_pages", KVGATE_I32,
                                     {"KV heads", static_cast<int>(args.tokens), Extent::any()});
  return {pages.data<int32_t>(), pages.stride(0), pages.stride(1),
          static_cast<int>(pages.shape(2))};
}

inline void read_score_options(Reader& reader, AttentionArgs& args) {
  const Call& call = reader.call();
  args.scale = static_cast<float>(call.real("scale"));
  if (call.integer("splits", 0) != 0) args.splits = reader.integer("splits", 0, most_splits);
  if (call.uses("softcap")) args.softcap = static_cast<float>(call.real("softcap"));
  if (call.uses("window")) args.window = reader.integer("window", 1);
  if (call.uses("chunk")) args.chunk = reader.integer("chunk", 1);
  args.sinks = reader.optional<float>("sinks", "sinks", KVGATE_F32, {"heads"});
  args.alibi_slopes = reader.optional<float>("alibi", "alibi_slopes", KVGATE_F32, {"heads"});
  args.will_have_tree = call.uses("tree_mask");
  args.will_have_alibi = call.uses("alibi");
  args.tree_mask = reader.optional<uint8_t>("tree_mask", "tree_mask", KVGATE_U8,
                                            {"batch", "query tokens", "query tokens"});
}

inline void read_sizes(const Reader& reader, AttentionArgs& args) {
  args.device = reader.finish();
  args.batch = reader.size("batch");
  args.q_tokens = reader.size("query tokens");
  args.heads = reader.size("heads");
  args.pool_pages = reader.size(args.block_sparse ? "batch" : "pages");
  args.table.page_size = reader.size(args.block_sparse ? "keys" : "page size");
  if (!args.v_is_k) args.kv_heads = reader.size("KV heads");
  if (args.kv_heads < 1 || args.heads % args.kv_heads != 0) {
    throw Refusal(args.block_sparse ? "k" : "k_cache",
                  "expected KV heads that divide the " + std::to_string(args.heads) +
                      " heads of q, got " + std::to_string(args.kv_heads));
  }
}

}  // namespace attention_detail

inline AttentionArgs read_attention(const Call& call, std::string_view unplaced = {}) {
  using namespace attention_detail;
  Reader reader(call, unplaced);
  AttentionArgs args;
  args.sparse = call.op() == "sparse_mla_decode";
  args.block_sparse = call.op() == "block_sparse_attention";
  args.v_is_k = args.sparse || call.op() == "mla_decode";
  if (args.v_is_k) {
    read_queries(reader, args, latent_width(call),
                 call.uses("latent_sizes") ? Extent::any() : mla_latent_dim);
    args.format = latent_format(call);
    args.k = args.v = read_latent_cache(reader);
  } else if (args.block_sparse) {
    read_queries(reader, args, "head dim", "head dim");
    args.k = read_unpaged(reader, "k");
    args.v = read_unpaged(reader, "v");
  } else {
    read_queries(reader, args, "head dim", v_dim_name(call));
    args.k = read_head_cache(reader, "k", "head dim");
    args.v = read_head_cache(reader, "v", v_dim_name(call));
  }
  if (args.sparse) {
    args.slots = read_slots(reader, "");
    if (call.uses("extra_pool")) args.extra = read_extra_pool(reader);
  } else if (!args.block_sparse) {
    args.table = read_table(reader);
  }
  if (call.uses("selected_pages")) args.selected = read_selected(reader, args);
  read_score_options(reader, args);
  read_sizes(reader, args);
  if (args.v_is_k && args.v_dim > args.qk_dim) {
    throw Refusal("out", "expected rows of at most " + std::to_string(args.qk_dim) +
                             " values, as for q, got " + std::to_string(args.v_dim));
  }
  if (args.block_sparse) args.blocks = BundleReader(call, args, unplaced).read();
  return args;
}

}  // namespace kvgate::kernels
