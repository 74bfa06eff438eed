// kv_append, as pieces: consecutive values of a new token that are stored in one format under one
// scale. read_append.hpp fills the arguments. Strides are in elements.
#pragma once

#include "common/runs.hpp"

namespace kvgate::kernels {

struct Piece {
  Run from{};  // Of no values, if the token is skipped.
  uint8_t* to = nullptr;
  kvgate_dtype dtype = KVGATE_BF16;
  float scale = 1.0f;  // What its values are divided by.
  Coding coding = Coding::floats;
  uint8_t* scale_slot = nullptr;  // Where the cache keeps a scale that is computed from the values.

  // What one thread may store by itself: a value, or a byte of two.
  KVGATE_PORTABLE int units() const { return is_4_bit(coding) ? from.count / 2 : from.count; }
};

struct NewTokens {
  const void* data = nullptr;
  int64_t token_stride = 0;
  int64_t head_stride = 0;
};

KVGATE_PORTABLE int pieces_per_row(const Cache& cache) {
  const Packing& packing = cache.packing;
  if (packing.group == 0) return cache.dim > 0 ? 1 : 0;
  return (cache.dim - packing.rope) / packing.group + (packing.rope > 0 ? 1 : 0);
}

struct AppendArgs {
  int device = 0;
  int tokens = 0;
  int kv_heads = 1;
  int page_size = 1;
  int pool_pages = 0;
  bool preshuffled = false;
  bool pow2_scales = false;
  ScaleRule rule;

  kvgate_dtype new_dtype = KVGATE_BF16;
  NewTokens new_k, new_v;  // A latent or an indexer cache has no V.
  Cache k, v;
  const int64_t* slots = nullptr;

  KVGATE_PORTABLE int pieces_per_token() const {
    return kv_heads * (pieces_per_row(k) + pieces_per_row(v));
  }
  KVGATE_PORTABLE int64_t pieces() const { return int64_t{tokens} * pieces_per_token(); }
  KVGATE_PORTABLE int64_t values() const { return int64_t{tokens} * kv_heads * (k.dim + v.dim); }
  KVGATE_PORTABLE Slot slot(int64_t flat) const {
    return {static_cast<int>(flat / page_size), static_cast<int>(flat % page_size)};
  }

  // Where value i of a piece goes, from where its first does.
  KVGATE_PORTABLE int place(int i) const { return preshuffled ? i / 16 * 256 + i % 16 : i; }
};

KVGATE_PORTABLE Piece find_piece(const AppendArgs& args, int64_t index) {
  const int64_t token = index / args.pieces_per_token();
  if (args.slots[token] < 0) return {};
  const Slot slot = args.slot(args.slots[token]);
  const int kv_head = static_cast<int>(index % args.kv_heads);
  int part = static_cast<int>(index % args.pieces_per_token()) / args.kv_heads;
  const bool is_v = part >= pieces_per_row(args.k);
  if (is_v) part -= pieces_per_row(args.k);

  const NewTokens& source = is_v ? args.new_v : args.new_k;
  const Cache& cache = is_v ? args.v : args.k;
  const Packing& packing = cache.packing;
  const int first = part * packing.group;
  const int64_t offset = token * source.token_stride + kv_head * source.head_stride + first;
  Run from{element(source.data, args.new_dtype, offset), args.new_dtype, cache.dim - first};
  auto* row = const_cast<uint8_t*>(row_at(cache, slot, kv_head));
  if (packing.group == 0) return {from, row, cache.dtype, cache.scale.of(kv_head)};
  if (first == cache.dim - packing.rope) return {from, row + packing.rope_offset, KVGATE_BF16};
  if (args.preshuffled) row -= slot.token % 16 * (cache.dim - 16);
  from.count = packing.group;
  return {from,           row + packing.first_group + part * packing.group_stride,
          packing.values, cache.scale.of(kv_head),
          packing.coding, const_cast<uint8_t*>(scale_at(cache, slot, kv_head, part))};
}

KVGATE_PORTABLE float new_value(const Piece& piece, int i) {
  return load(piece.from.data, piece.from.dtype, i);
}

// The first of the largest magnitude among every `step`th value, with its sign.
KVGATE_PORTABLE float peak_of(const Piece& piece, int first = 0, int step = 1) {
  float peak = 0.0f;
  for (int i = first; i < piece.from.count; i += step) {
    if (const float value = new_value(piece, i); fabsf(value) > fabsf(peak)) peak = value;
  }
  return peak;
}

// For a piece with a scale slot: returns what to divide by, and stores the scale if it is to.
KVGATE_PORTABLE float choose_scale(const AppendArgs& args, const Piece& piece, float peak,
                                   bool stores) {
  const ScaleRule& rule = args.rule;
  const kvgate_dtype dtype = args.k.packing.scales;
  float scale = rule.top < 0 ? peak / rule.top
                             : fmaxf(fmaxf(fabsf(peak), rule.least_amax) / (rule.top * piece.scale),
                                     rule.least_scale);
  constexpr uint32_t mantissa_mask = (1u << 23) - 1;
  if (args.pow2_scales) scale = from_bits((to_bits(scale) + mantissa_mask) & ~mantissa_mask);
  if (dtype == KVGATE_E4M3) scale = E4m3::decode(E4m3::encode(scale));
  if (stores && dtype == KVGATE_U8) *piece.scale_slot = static_cast<uint8_t>(to_bits(scale) >> 23);
  if (stores && dtype != KVGATE_U8) store(piece.scale_slot, dtype, 0, scale);
  return scale * piece.scale;
}

KVGATE_PORTABLE void store_unit(const AppendArgs& args, const Piece& piece, int i) {
  const auto scaled = [&](int at) {
    return piece.scale != 0 ? new_value(piece, at) / piece.scale : 0.0f;
  };
  const auto nibble = [&](int at) { return static_cast<int>(fminf(scaled(at) + 8.5f, 15.0f)); };
  if (piece.coding == Coding::int8) {
    piece.to[i] =
        static_cast<uint8_t>(static_cast<int>(roundf(fminf(fmaxf(scaled(i), -128.0f), 127.0f))));
  } else if (piece.coding == Coding::e2m1) {
    piece.to[i] = encode_e2m1(scaled(2 * i)) | encode_e2m1(scaled(2 * i + 1)) << 4;
  } else if (piece.coding == Coding::low_nibbles) {
    piece.to[i] = nibble(i) | nibble(i + piece.units()) << 4;
  } else if (piece.dtype == piece.from.dtype) {
    // As bits, so that even a NaN keeps its payload.
    reinterpret_cast<uint16_t*>(piece.to)[i] =
        reinterpret_cast<const uint16_t*>(piece.from.data)[i];
  } else {
    store(piece.to, piece.dtype, args.place(i), scaled(i));
  }
}

// All of a piece, by one thread.
KVGATE_PORTABLE void store_piece(const AppendArgs& args, Piece piece) {
  if (piece.scale_slot != nullptr) piece.scale = choose_scale(args, piece, peak_of(piece), true);
  for (int i = 0; i < piece.units(); ++i) store_unit(args, piece, i);
}

}  // namespace kvgate::kernels
