// Reads and validates the caches that attention reads and kv_append writes.
#pragma once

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

inline Scale read_scale(Reader& reader, std::string_view name) {
  const bool per_head = reader.call().uses("head_scales");
  const Tensor scale = reader.tensor(name, KVGATE_F32, {per_head ? Extent("KV heads") : 1});
  return {scale.data<const float>(), per_head ? 1 : 0};
}

inline Cache read_head_cache(Reader& reader, std::string_view name, std::string_view scale) {
  const kvgate_dtype dtype = cache_dtype(reader.call());
  const Tensor tensor = reader.tensor(name, dtype, {"pages", "page size", "KV heads", "head dim"});
  Cache cache{tensor.data(), dtype, tensor.stride(0), tensor.stride(1), tensor.stride(2)};
  if (dtype != half_dtype(reader.call())) cache.scale = read_scale(reader, scale);
  return cache;
}

inline CacheFormat latent_format(const Call& call) {
  if (call.uses("kv_584")) return CacheFormat::mla_584;
  return call.uses("kv_656") ? CacheFormat::mla_656 : CacheFormat::plain;
}

// The values of one token.
inline int latent_width(const Call& call) {
  return call.uses("kv_584") ? mla_latent_dim : mla_latent_dim + mla_rope_dim;
}

inline Cache read_latent_cache(Reader& reader) {
  const Call& call = reader.call();
  if (call.uses("kv_584")) {
    const Tensor tensor = reader.tensor("kv_cache", KVGATE_U8, {"pages", "page bytes"});
    reader.vote("kv_cache", "page size", packed_page_size(tensor, 584));
    return {tensor.data(), KVGATE_U8, tensor.stride(0), 576};
  }
  const bool packed = call.uses("kv_656");
  const kvgate_dtype dtype = packed ? KVGATE_U8 : cache_dtype(call);
  const int width = packed ? 656 : latent_width(call);
  const Tensor tensor = reader.tensor("kv_cache", dtype, {"pages", "page size", width});
  Cache cache{tensor.data(), dtype, tensor.stride(0), tensor.stride(1)};
  if (!packed && dtype != half_dtype(call)) cache.scale = read_scale(reader, "kv_scale");
  return cache;
}

}  // namespace kvgate::kernels
