// The arguments of norm_rope_append as plain values, and the steps for one head of one token.
#pragma once

#include "common/read_append.hpp"

namespace kvgate::kernels {

// Rows are numbered as in qkv: a token's heads of q, of K and of V.
struct NormRopeArgs : AppendArgs {
  int heads = 0;
  int rotary = 0;
  int table_rows = 0;
  bool neighbour_pairs = false;
  float eps = 0;
  float weight_offset = 0;
  NewTokens qkv;
  const void* q_weight = nullptr;  // Null without a norm.
  const void* k_weight = nullptr;
  const float* cos_sin = nullptr;
  const int64_t* positions = nullptr;
  void* q_out = nullptr;

  KVGATE_PORTABLE int token_rows() const { return heads + 2 * kv_heads; }
  KVGATE_PORTABLE int64_t rows() const { return int64_t{tokens} * token_rows(); }
};

struct FusedRow {
  Piece piece;
  const void* weight = nullptr;
  const float* cos_sin = nullptr;  // Null for V.
};

KVGATE_PORTABLE FusedRow find_row(const NormRopeArgs& args, int64_t row) {
  const int64_t token = row / args.token_rows();
  const int head = static_cast<int>(row % args.token_rows());
  const int dim = args.k.dim;
  const Run from{element(args.qkv.data, args.new_dtype, token * args.qkv.token_stride + head * dim),
                 args.new_dtype, dim};
  const float* cos_sin = args.cos_sin + args.positions[token] * args.rotary;
  if (head < args.heads) {
    const uint8_t* to = element(args.q_out, args.new_dtype, (token * args.heads + head) * dim);
    return {{from, const_cast<uint8_t*>(to), args.new_dtype}, args.q_weight, cos_sin};
  }
  if (args.slots[token] < 0) return {};
  const bool is_v = head >= args.heads + args.kv_heads;
  const int kv_head = (head - args.heads) % args.kv_heads;
  const Cache& cache = is_v ? args.v : args.k;
  const Piece piece{from,
                    const_cast<uint8_t*>(row_at(cache, args.slot(args.slots[token]), kv_head)),
                    cache.dtype, cache.scale.of(kv_head)};
  return is_v ? FusedRow{piece} : FusedRow{piece, args.k_weight, cos_sin};
}

// Of every `step`th value, from `first` on.
KVGATE_PORTABLE float sum_of_squares(const FusedRow& row, int first = 0, int step = 1) {
  float sum = 0.0f;
  for (int i = first; i < row.piece.from.count; i += step)
    sum += new_value(row.piece, i) * new_value(row.piece, i);
  return sum;
}

KVGATE_PORTABLE void store_fused(const NormRopeArgs& args, const FusedRow& row, float squares,
                                 int i) {
  if (row.cos_sin == nullptr) return store_unit(args, row.piece, i);
  const float inverse_rms = 1.0f / sqrtf(squares / static_cast<float>(args.k.dim) + args.eps);
  const auto normed = [&](int at) {
    const float x = new_value(row.piece, at);
    return row.weight == nullptr
               ? x
               : x * inverse_rms * (load(row.weight, args.new_dtype, at) + args.weight_offset);
  };
  float value = normed(i);
  if (const int half = args.rotary / 2; i < args.rotary) {
    const int pair = args.neighbour_pairs ? i / 2 : i % half;
    const int other = args.neighbour_pairs ? i ^ 1 : (i + half) % args.rotary;
    const float sine = row.cos_sin[half + pair];
    value = value * row.cos_sin[pair] + normed(other) * (i < other ? -sine : sine);
  }
  store(row.piece.to, row.piece.dtype, i, value / row.piece.scale);
}

// All of a row, by one thread.
KVGATE_PORTABLE void store_fused(const NormRopeArgs& args, const FusedRow& row) {
  const float squares = sum_of_squares(row);
  for (int i = 0; i < row.piece.from.count; ++i) store_fused(args, row, squares, i);
}

inline NormRopeArgs read_norm_rope(const Call& call) {
  Reader reader(call);
  NormRopeArgs args;
  args.new_dtype = half_dtype(call);
  args.neighbour_pairs = call.uses("neighbour_pairs");
  const Tensor q_out =
      reader.tensor("q_out", args.new_dtype, {"tokens", Extent::any(), "head dim"});
  args.heads = static_cast<int>(q_out.shape(1));
  args.q_out = q_out.data();
  read_head_caches(reader, args);
  const Tensor qkv = reader.tensor("qkv", args.new_dtype, {"tokens", Extent::any()});
  args.qkv = {qkv.data(), qkv.stride(0)};
  if (call.uses("qk_norm")) {
    args.q_weight = reader.tensor("q_weight", args.new_dtype, {"head dim"}).data();
    args.k_weight = reader.tensor("k_weight", args.new_dtype, {"head dim"}).data();
    args.eps = static_cast<float>(call.real("eps"));
    args.weight_offset = call.uses("unit_offset") ? 1 : 0;
  }
  const Tensor table =
      reader.tensor("cos_sin", KVGATE_F32,
                    {Extent::any(), call.uses("partial_rope") ? Extent::any() : "head dim"});
  args.cos_sin = table.data<const float>();
  args.table_rows = static_cast<int>(table.shape(0));
  args.rotary = static_cast<int>(table.shape(1));
  args.positions = reader.tensor("positions", KVGATE_I64, {"tokens"}).data<const int64_t>();
  read_slots_and_sizes(reader, args);
  if (args.rotary % 2 != 0 || args.rotary > args.k.dim) {
    throw Refusal("cos_sin", "expected rows of an even size up to the head dim, got " +
                                 std::to_string(args.rotary));
  }
  if (qkv.shape(1) != int64_t{args.token_rows()} * args.k.dim) {
    throw Refusal("qkv", "expected rows with the heads of q_out, k_cache and v_cache, got " +
                             std::to_string(qkv.shape(1)) + " values");
  }
  return args;
}

// What every kernel of the operator does before `run`.
struct AppendsWithRope {
  Needs query(const Call& call) {
    read_norm_rope(call);
    return {};
  }

  void plan(const Call& call) {
    const NormRopeArgs args = read_norm_rope(call);
    check_tables(call, args);
    const auto* positions = call.tensor("positions").host_data<int64_t>();
    for (int token = 0; token < args.tokens; ++token) {
      if (positions[token] >= 0 && positions[token] < args.table_rows) continue;
      throw Refusal("positions", "expected the " + std::to_string(args.table_rows) +
                                     " rows of cos_sin, got row " +
                                     std::to_string(positions[token]));
    }
  }
};

}  // namespace kvgate::kernels
