// Reads and validates a call of kv_append.
#pragma once

#include <string>

#include "common/append.hpp"
#include "common/read_cache.hpp"

namespace kvgate::kernels {

namespace append_detail {

inline NewTokens read_new_heads(Reader& reader, std::string_view name) {
  const Tensor tensor =
      reader.tensor(name, half_dtype(reader.call()), {"tokens", "KV heads", "head dim"});
  return {tensor.data(), tensor.stride(0), tensor.stride(1)};
}

inline void read_single_cache(Reader& reader, AppendArgs& args) {
  const Call& call = reader.call();
  const bool latent = args.target == AppendTarget::latent;
  const Tensor kv = reader.tensor("kv", args.new_dtype,
                                  {"tokens", latent ? latent_width(call) : Extent("head dim")});
  args.new_k = {kv.data(), kv.stride(0)};
  args.dim = static_cast<int>(kv.shape(1));
  if (latent) {
    args.format = latent_format(call);
    args.k = read_latent_cache(reader);
    return;
  }
  const Tensor cache = reader.tensor("kv_cache", KVGATE_U8, {"pages", "page bytes"});
  reader.vote("kv_cache", "page size",
              packed_page_size(cache, args.dim + static_cast<int>(sizeof(float))));
  args.k = {cache.data(), call.uses("kv_e4m3_fnuz") ? KVGATE_E4M3_FNUZ : KVGATE_E4M3,
            cache.stride(0)};
}

}  // namespace append_detail

inline AppendArgs read_append(const Call& call) {
  using namespace append_detail;
  AppendArgs args;
  if (call.uses("latent_cache")) args.target = AppendTarget::latent;
  if (call.uses("indexer_cache")) args.target = AppendTarget::indexer;
  args.preshuffled = call.uses("preshuffled");
  args.pow2_scales = call.uses("pow2_scales") || call.uses("kv_584");
  args.new_dtype = half_dtype(call);

  Reader reader(call);
  if (args.target == AppendTarget::heads) {
    args.new_k = read_new_heads(reader, "k");
    args.new_v = read_new_heads(reader, "v");
    args.k = read_head_cache(reader, "k_cache", "k_scale");
    args.v = read_head_cache(reader, "v_cache", "v_scale");
    args.kv_heads = reader.size("KV heads");
    args.dim = reader.size("head dim");
  } else {
    read_single_cache(reader, args);
  }
  args.slots = reader.tensor("slots", KVGATE_I64, {"tokens"}).data<const int64_t>();
  args.device = reader.finish();
  args.tokens = reader.size("tokens");
  args.page_size = reader.size("page size");
  args.pool_pages = reader.size("pages");
  return args;
}

inline void check_tables(const Call& call, const AppendArgs& args) {
  const auto* slots = call.tensor("slots").host_data<int64_t>();
  const int64_t pool_slots = int64_t{args.pool_pages} * args.page_size;
  for (int token = 0; token < args.tokens; ++token) {
    if (slots[token] < pool_slots) continue;
    throw Refusal("slots", "expected the " + std::to_string(pool_slots) +
                               " slots of the cache, got slot " + std::to_string(slots[token]));
  }
}

}  // namespace kvgate::kernels
