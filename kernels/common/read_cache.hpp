// Reads and validates the caches that attention reads and kv_append writes.
#pragma once

#include <array>
#include <string>

#include "common/attention.hpp"
#include "common/numbers.hpp"
#include "common/reader.hpp"

namespace kvgate::kernels {

// A format whose pages hold scales beside the values.
struct PackedFormat {
  enum class Scales { after_values, before_group, page_end };

  const char* feature;
  Coding coding;
  kvgate_dtype scales;
  int group;  // 0 is the whole row.
  Scales place;
  ScaleRule rule = {};
  int dim = 0;  // With `rope`; 0 if it may be any.
  int rope = 0;
  int padding = 0;  // After a token's scales.

  int value_bytes(int values) const { return is_4_bit(coding) ? values / 2 : values; }
  int scale_bytes(int values) const {
    return (group > 0 ? values / group : 1) * float_bytes(scales) + padding;
  }
  bool scales_in_row() const { return place <= Scales::before_group; }
  int row_bytes(int values) const {
    return value_bytes(values - rope) + 2 * rope +
           (scales_in_row() ? scale_bytes(values - rope) : 0);
  }
  // The values that a row of this many bytes has at most.
  int dim_of(int bytes) const {
    return group > 0 ? bytes / row_bytes(group) * group : bytes - scale_bytes(0);
  }
};

// Null if the cache is plain. `prefix` is that of a second pool's features.
inline const PackedFormat* packed_format(const Call& call, const std::string& prefix = "") {
  using enum Coding;
  using enum PackedFormat::Scales;
  // clang-format off
  static constexpr auto formats = std::to_array<PackedFormat>({
      {"kv_e4m3_token", floats,      KVGATE_F32,  0,   after_values, {448, 0, 1e-6f}},
      {"kv_int8_token", int8,        KVGATE_F32,  0,   after_values, {127, 0, 1e-6f}},
      {"kv_q8_0",       int8,        KVGATE_F16,  32,  before_group, {127, 0, 0}},
      {"kv_q4_0",       low_nibbles, KVGATE_F16,  32,  before_group, {-8, 0, 0}},
      {"kv_nvfp4",      e2m1,        KVGATE_E4M3, 16,  page_end,     {6, 0}},
      {"kv_656",        floats,      KVGATE_F32,  128, after_values, {}, 576, 64},
      {"kv_584",        floats,      KVGATE_U8,   64,  page_end,     {}, 512, 64, 1},
      {"kv_528",        floats,      KVGATE_U8,   32,  after_values, {}, 512},
      {"kv_288",        e2m1,        KVGATE_E4M3, 16,  after_values, {6, 0, 0x1p-9f}, 512}});
  // clang-format on
  for (const PackedFormat& format : formats) {
    if (call.uses(prefix + format.feature)) return &format;
  }
  return nullptr;
}

inline kvgate_dtype half_dtype(const Call& call) {
  return call.uses("fp16") ? KVGATE_F16 : KVGATE_BF16;
}

// The type of a cache's values; E4M3 if it is packed.
inline kvgate_dtype cache_dtype(const Call& call) {
  if (call.uses("kv_e4m3") || packed_format(call) != nullptr) return KVGATE_E4M3;
  if (call.uses("kv_e5m2")) return KVGATE_E5M2;
  if (call.uses("kv_e4m3_fnuz")) return KVGATE_E4M3_FNUZ;
  return half_dtype(call);
}

inline Scale read_scale(Reader& reader, std::string_view name) {
  const bool per_head = reader.call().uses("head_scales");
  const Tensor scale = reader.tensor(name, KVGATE_F32, {per_head ? Extent("KV heads") : 1});
  return {scale.data<const float>(), per_head ? 1 : 0};
}

// Of a tensor whose axes are pages, tokens, perhaps heads, and a row of `dim` values.
inline Cache cache_in(const Tensor& tensor, int dim) {
  return {tensor.data(),
          tensor.dtype(),
          tensor.stride(0),
          tensor.stride(1),
          tensor.rank() > 3 ? tensor.stride(2) : 0,
          {},
          dim};
}

// Of a cache whose strides and dim are set. `page_size` matters only to scales at the page's end.
inline Packing packing_of(const PackedFormat& format, const Cache& cache, int page_size) {
  const int quantised = cache.dim - format.rope;
  Packing packing{.coding = format.coding,
                  .scales = format.scales,
                  .group = format.group > 0 ? format.group : quantised,
                  .scale_stride = float_bytes(format.scales),
                  .rope = format.rope,
                  .rope_offset = format.row_bytes(cache.dim) - 2 * format.rope,
                  .first_scale = format.value_bytes(quantised),
                  .scale_rows = cache.rows()};
  packing.group_stride = format.value_bytes(packing.group);
  if (format.place == PackedFormat::Scales::before_group) {
    packing.first_scale = 0;
    packing.first_group = packing.scale_stride;
    packing.scale_stride = packing.group_stride += packing.scale_stride;
  } else if (format.place == PackedFormat::Scales::page_end) {
    packing.first_scale = page_size * cache.token_stride;
    packing.scale_rows.token_stride = format.scale_bytes(quantised);
  }
  return packing;
}

inline const char* v_dim_name(const Call& call) {
  return call.uses("narrow_v") ? "V dim" : "head dim";
}

// `side` is "k" or "v", and `dim` the name of the size that its rows have.
inline Cache read_head_cache(Reader& reader, const std::string& side, const char* dim) {
  const Call& call = reader.call();
  const PackedFormat* format = packed_format(call);
  const Tensor tensor = reader.tensor(side + "_cache", format ? KVGATE_U8 : cache_dtype(call),
                                      {"pages", "page size", "KV heads", Extent::any()});
  const int width = static_cast<int>(tensor.shape(3));
  Cache cache = cache_in(tensor, format ? format->dim_of(width) : width);
  reader.vote(tensor.name(), dim, cache.dim);
  if (format == nullptr) {
    if (cache.dtype != half_dtype(call)) cache.scale = read_scale(reader, side + "_scale");
    return cache;
  }
  if (cache.dim <= 0 || format->row_bytes(cache.dim) != width) {
    throw Refusal(tensor.name(),
                  "expected rows of whole groups, got " + std::to_string(width) + " bytes");
  }
  cache.packing = packing_of(*format, cache, 0);
  if (format->scales_in_row()) return cache;
  const Tensor scales =
      reader.tensor(side + "_scale_cache", format->scales,
                    {"pages", "page size", "KV heads", cache.dim / format->group});
  cache.packing.first_scale = scales.data<const char>() - tensor.data<const char>();
  cache.packing.scale_rows = cache_in(scales, 0).rows();
  cache.scale = read_scale(reader, side + "_scale");
  return cache;
}

// The names of a pool's sizes.
struct PoolSizes {
  const char* pages = "pages";
  const char* page_size = "page size";
};

// A packed cache of one head, whose rows have `dim` values.
inline Cache read_packed_cache(Reader& reader, const std::string& name, const PackedFormat& format,
                               int dim, PoolSizes sizes = {}) {
  const int row_bytes = format.row_bytes(dim);
  const bool in_row = format.scales_in_row();
  const Tensor tensor =
      in_row ? reader.tensor(name, KVGATE_U8, {sizes.pages, sizes.page_size, row_bytes})
             : reader.tensor(name, KVGATE_U8, {sizes.pages, Extent::any()});
  int page_size = 0;
  if (!in_row) {
    page_size = packed_page_size(tensor, row_bytes + format.scale_bytes(dim - format.rope));
    reader.vote(tensor.name(), sizes.page_size, page_size);
  }
  Cache cache = cache_in(tensor, dim);
  if (!in_row) cache.token_stride = row_bytes;
  cache.packing = packing_of(format, cache, page_size);
  return cache;
}

inline CacheFormat latent_format(const Call& call) {
  if (call.uses("kv_584")) return CacheFormat::mla_584;
  return call.uses("kv_656") ? CacheFormat::mla_656 : CacheFormat::plain;
}

// The values of one token.
inline Extent latent_width(const Call& call) {
  if (const PackedFormat* format = packed_format(call)) return format->dim;
  if (call.uses("latent_sizes")) return "row";
  return mla_latent_dim + mla_rope_dim;
}

inline Cache read_latent_cache(Reader& reader, const std::string& prefix = "",
                               PoolSizes sizes = {}) {
  const Call& call = reader.call();
  const std::string name = prefix + "kv_cache";
  if (const PackedFormat* format = packed_format(call, prefix)) {
    return read_packed_cache(reader, name, *format, format->dim, sizes);
  }
  const kvgate_dtype dtype = prefix.empty() ? cache_dtype(call) : KVGATE_BF16;
  const Tensor tensor =
      reader.tensor(name, dtype, {sizes.pages, sizes.page_size, latent_width(call)});
  Cache cache = cache_in(tensor, static_cast<int>(tensor.shape(2)));
  if (float_bytes(dtype) == 1) cache.scale = read_scale(reader, "kv_scale");
  return cache;
}

inline PackedFormat indexer_format(const Call& call) {
  constexpr auto page_end = PackedFormat::Scales::page_end;
  if (call.uses("kv_mxfp4")) return {"", Coding::e2m1, KVGATE_U8, 32, page_end, {6, 6 * 0x1p-126f}};
  return {"", Coding::floats, KVGATE_F32,
          0,  page_end,       {call.uses("kv_e4m3_fnuz") ? 240.0f : 448.0f}};
}

inline Cache read_indexer_cache(Reader& reader, int dim) {
  Cache cache = read_packed_cache(reader, "kv_cache", indexer_format(reader.call()), dim);
  if (reader.call().uses("kv_e4m3_fnuz")) cache.packing.values = KVGATE_E4M3_FNUZ;
  return cache;
}

}  // namespace kvgate::kernels
