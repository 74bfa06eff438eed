// kv_append, as pieces: consecutive values of a new token that are stored in one format under one
// scale. read_append.hpp fills the arguments. Strides are in elements.
#pragma once

#include "common/keys.hpp"

namespace kvgate::kernels {

struct Piece {
  Run from{};  // Of no values, if the token is skipped.
  uint8_t* to = nullptr;
  kvgate_dtype dtype = KVGATE_BF16;
  float scale = 1.0f;
  uint8_t* scale_slot = nullptr;  // Where the cache keeps a scale that is computed from the values.
};

enum class AppendTarget { heads, latent, indexer };

struct NewTokens {
  const void* data = nullptr;
  int64_t token_stride = 0;
  int64_t head_stride = 0;
};

struct AppendArgs {
  int device = 0;
  int tokens = 0;
  int kv_heads = 1;
  int dim = 0;
  int page_size = 1;
  int pool_pages = 0;
  AppendTarget target = AppendTarget::heads;
  CacheFormat format = CacheFormat::plain;
  bool preshuffled = false;
  bool pow2_scales = false;

  kvgate_dtype new_dtype = KVGATE_BF16;
  NewTokens new_k, new_v;  // Only `heads` has a V.
  Cache k, v;
  const int64_t* slots = nullptr;

  KVGATE_PORTABLE int scale_group() const {
    return format == CacheFormat::mla_656 ? Mla656::group : Mla584::group;
  }
  KVGATE_PORTABLE int pieces_per_token() const {
    if (target == AppendTarget::heads) return 2 * kv_heads;
    return format == CacheFormat::plain ? 1 : (dim - mla_rope_dim) / scale_group() + 1;
  }
  KVGATE_PORTABLE int64_t pieces() const { return int64_t{tokens} * pieces_per_token(); }

  // Where value i of a piece goes, from where its first does.
  KVGATE_PORTABLE int place(int i) const { return preshuffled ? i / 16 * 256 + i % 16 : i; }
};

namespace append_detail {

KVGATE_PORTABLE uint8_t* cache_row(const Cache& cache, Slot slot, int kv_head) {
  const int64_t offset = cache.offset(slot.page, slot.token, kv_head);
  return const_cast<uint8_t*>(element(cache.data, cache.dtype, offset));
}

KVGATE_PORTABLE Piece indexer_piece(const AppendArgs& args, Run from, Slot slot) {
  uint8_t* page = cache_row(args.k, {slot.page, 0}, 0);
  const int t = slot.token;
  const int first = args.preshuffled ? t / 16 * 16 * args.dim + t % 16 * 16 : t * args.dim;
  return {from, page + first, args.k.dtype, 1.0f,
          page + args.page_size * args.dim + t * sizeof(float)};
}

KVGATE_PORTABLE Piece packed_piece(const AppendArgs& args, Run from, Slot slot, int group) {
  const bool scales_in_row = args.format == CacheFormat::mla_656;
  uint8_t* row = cache_row(args.k, slot, 0);
  const int first = group * args.scale_group();
  from.data = element(from.data, from.dtype, first);
  if (first == args.dim - mla_rope_dim) {
    from.count = mla_rope_dim;
    return {from, row + (scales_in_row ? Mla656::rope : Mla584::rope), KVGATE_BF16};
  }
  from.count = args.scale_group();
  uint8_t* scale_slot = scales_in_row ? row + Mla656::scales + group * sizeof(float)
                                      : cache_row(args.k, {slot.page, args.page_size}, 0) +
                                            slot.token * Mla584::scale_row + group;
  return {from, row + first, KVGATE_E4M3, 1.0f, scale_slot};
}

}  // namespace append_detail

KVGATE_PORTABLE Piece find_piece(const AppendArgs& args, int64_t index) {
  const int64_t token = index / args.pieces_per_token();
  const int part = static_cast<int>(index % args.pieces_per_token());
  const int64_t flat = args.slots[token];
  if (flat < 0) return {};
  const Slot slot{static_cast<int>(flat / args.page_size), static_cast<int>(flat % args.page_size)};

  const bool is_v = args.target == AppendTarget::heads && part >= args.kv_heads;
  const int kv_head = part % args.kv_heads;
  const NewTokens& source = is_v ? args.new_v : args.new_k;
  const int64_t offset = token * source.token_stride + kv_head * source.head_stride;
  const Run from{element(source.data, args.new_dtype, offset), args.new_dtype, args.dim};
  if (args.target == AppendTarget::indexer) return append_detail::indexer_piece(args, from, slot);
  if (args.format != CacheFormat::plain) return append_detail::packed_piece(args, from, slot, part);
  const Cache& cache = is_v ? args.v : args.k;
  return {from, append_detail::cache_row(cache, slot, kv_head), cache.dtype,
          cache.scale.of(kv_head)};
}

// For a piece with a scale slot, from the largest magnitude of its values.
KVGATE_PORTABLE float computed_scale(const AppendArgs& args, const Piece& piece, float amax) {
  const float scale = fmaxf(amax, 1e-4f) / (piece.dtype == KVGATE_E4M3_FNUZ ? 240.0f : 448.0f);
  constexpr uint32_t mantissa_mask = (1u << 23) - 1;
  return args.pow2_scales ? from_bits((to_bits(scale) + mantissa_mask) & ~mantissa_mask) : scale;
}

KVGATE_PORTABLE void store_scale(const AppendArgs& args, const Piece& piece) {
  if (args.format == CacheFormat::mla_584) {
    *piece.scale_slot = static_cast<uint8_t>(to_bits(piece.scale) >> 23);
  } else {
    store(piece.scale_slot, KVGATE_F32, 0, piece.scale);
  }
}

KVGATE_PORTABLE float new_value(const Piece& piece, int i) {
  return load(piece.from.data, piece.from.dtype, i);
}

KVGATE_PORTABLE void store_value(const AppendArgs& args, const Piece& piece, int i) {
  if (piece.dtype == piece.from.dtype) {
    // As bits, so that even a NaN keeps its payload.
    reinterpret_cast<uint16_t*>(piece.to)[i] =
        reinterpret_cast<const uint16_t*>(piece.from.data)[i];
  } else {
    store(piece.to, piece.dtype, args.place(i), new_value(piece, i) / piece.scale);
  }
}

// All of a piece, by one thread.
KVGATE_PORTABLE void store_piece(const AppendArgs& args, Piece piece) {
  if (piece.scale_slot != nullptr) {
    float amax = 0.0f;
    for (int i = 0; i < piece.from.count; ++i) amax = fmaxf(amax, fabsf(new_value(piece, i)));
    piece.scale = computed_scale(args, piece, amax);
    store_scale(args, piece);
  }
  for (int i = 0; i < piece.from.count; ++i) store_value(args, piece, i);
}

}  // namespace kvgate::kernels
