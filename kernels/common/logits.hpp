// The arguments of paged_mqa_logits as plain values, and their validation. Strides are in elements.
#pragma once

#include "common/read_cache.hpp"
#include "common/runs.hpp"

namespace kvgate::kernels {

struct LogitsArgs {
  int64_t table_entries() const { return (batch - 1) * table_stride + table_width; }

  int device = 0;
  int batch = 0;
  int q_tokens = 0;
  int heads = 0;
  int dim = 0;
  int page_size = 0;
  int pool_pages = 0;
  int table_width = 0;
  int max_len = 0;
  kvgate_dtype dtype = KVGATE_E4M3;  // Of q and of the cache's values.
  bool preshuffled = false;
  bool fp4 = false;  // Both are E2M1, with a UE8M0 scale for each group.

  const uint8_t* q = nullptr;        // [rows, heads, dim]
  const float* weights = nullptr;    // [rows, heads]
  const int32_t* lengths = nullptr;  // [rows]
  const uint8_t* cache = nullptr;
  int64_t page_stride = 0;
  const int32_t* page_table = nullptr;
  int64_t table_stride = 0;
  void* logits = nullptr;
  kvgate_dtype logits_dtype = KVGATE_F32;
  int64_t logits_stride = 0;
  const uint8_t* q_scales = nullptr;  // [rows, heads, groups]

  static constexpr int fp4_group = 32;

  KVGATE_PORTABLE int64_t rows() const { return int64_t{batch} * q_tokens; }

  KVGATE_PORTABLE const int32_t* pages(int request) const {
    return page_table + request * table_stride;
  }
  KVGATE_PORTABLE const uint8_t* page(int id) const { return cache + id * page_stride; }

  // Where value d of a token is in its page. Runs of 16 values are contiguous in both layouts.
  KVGATE_PORTABLE int value_offset(int token, int d) const {
    if (!preshuffled) return token * dim + d;
    return (token / 16 * dim + d / 16 * 16 + token % 16) * 16 + d % 16;
  }
  KVGATE_PORTABLE Run key_run(const uint8_t* page, int token, int d) const {
    if (fp4) return fp4_run(page, page + page_size * dim / 2, token * dim + d);
    return {page + value_offset(token, d), dtype, preshuffled ? 16 - d % 16 : dim - d};
  }
  KVGATE_PORTABLE Run query_run(int64_t row, int head, int d = 0) const {
    const int64_t at = (row * heads + head) * dim + d;
    return fp4 ? fp4_run(q, q_scales, at) : Run{q + at, dtype, dim - d};
  }
  static KVGATE_PORTABLE Run fp4_run(const uint8_t* values, const uint8_t* scales, int64_t at) {
    return {values + at / 2, KVGATE_U8, fp4_group - static_cast<int>(at % fp4_group),
            decode_ue8m0(scales[at / fp4_group]), Coding::e2m1};
  }
  KVGATE_PORTABLE float key_scale(const uint8_t* page, int token) const {
    return fp4 ? 1.0f : reinterpret_cast<const float*>(page + page_size * dim)[token];
  }
};

inline LogitsArgs read_logits(const Call& call) {
  LogitsArgs args;
  args.dtype = call.uses("kv_e4m3_fnuz") ? KVGATE_E4M3_FNUZ : KVGATE_E4M3;
  args.logits_dtype = call.uses("bf16_logits") ? KVGATE_BF16 : KVGATE_F32;
  args.preshuffled = call.uses("preshuffled");
  args.fp4 = call.uses("kv_mxfp4");

  Reader reader(call);
  const Tensor q = reader.tensor("q", args.fp4 ? KVGATE_U8 : args.dtype,
                                 {"batch", "query tokens", "heads", "head dim"});
  const Tensor cache = reader.tensor("kv_cache", KVGATE_U8, {"pages", "page bytes"});
  const Tensor weights = reader.tensor("weights", KVGATE_F32, {"batch", "query tokens", "heads"});
  const Tensor table = reader.tensor("page_table", KVGATE_I32, {"batch", "width"});
  const Tensor lengths = reader.tensor("lengths", KVGATE_I32, {"batch", "query tokens"});
  const Tensor logits = reader.tensor("logits", args.logits_dtype, {"rows", "columns"});
  args.dim = reader.size("head dim") * (args.fp4 ? 2 : 1);
  args.q_scales = reader.optional<uint8_t>(
      "kv_mxfp4", "q_scale", KVGATE_U8,
      {"batch", "query tokens", "heads", args.dim / LogitsArgs::fp4_group});
  // Rows of one request have the same keys, which only a tuned kernel would make use of.
  reader.optional<int32_t>("ragged_q", "request_ids", KVGATE_I32, {"batch"});
  reader.vote("lengths", "rows", int64_t{reader.size("batch")} * reader.size("query tokens"));
  reader.vote("weights", "rows", int64_t{reader.size("batch")} * reader.size("query tokens"));
  args.device = reader.finish();

  args.batch = reader.size("batch");
  args.q_tokens = reader.size("query tokens");
  args.heads = reader.size("heads");
  const PackedFormat format = indexer_format(call);
  args.page_size =
      packed_page_size(cache, format.row_bytes(args.dim) + format.scale_bytes(args.dim));
  args.pool_pages = reader.size("pages");
  args.table_width = reader.size("width");
  args.max_len = reader.size("columns");
  args.q = q.data<uint8_t>();
  args.weights = weights.data<float>();
  args.lengths = lengths.data<int32_t>();
  args.cache = cache.data<uint8_t>();
  args.page_stride = cache.stride(0);
  args.page_table = table.data<int32_t>();
  args.table_stride = table.stride(0);
  args.logits = logits.data();
  args.logits_stride = logits.stride(0);
  return args;
}

}  // namespace kvgate::kernels
