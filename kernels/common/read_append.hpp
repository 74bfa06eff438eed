// Reads and validates a call of kv_append.
#pragma once

#include <string>

#include "common/append.hpp"
#include "common/read_cache.hpp"

namespace kvgate::kernels {

namespace append_detail {

inline NewTokens read_new_heads(Reader& reader, std::string_view name, const char* dim) {
  const Tensor tensor = reader.tensor(name, half_dtype(reader.call()), {"tokens", "KV heads", dim});
  return {tensor.data(), tensor.stride(0), tensor.stride(1)};
}

inline void read_single_cache(Reader& reader, AppendArgs& args, bool latent) {
  const Call& call = reader.call();
  const Tensor kv =
      reader.tensor("kv", args.new_dtype, {"tokens", latent ? latent_width(call) : Extent::any()});
  args.new_k = {kv.data(), kv.stride(0)};
  args.k = latent ? read_latent_cache(reader)
                  : read_indexer_cache(reader, static_cast<int>(kv.shape(1)));
  if (!latent) args.rule = indexer_format(call).rule;
}

}  // namespace append_detail

// The caches of K and V, but not the tokens that go into them.
inline void read_head_caches(Reader& reader, AppendArgs& args) {
  args.k = read_head_cache(reader, "k", "head dim");
  args.v = read_head_cache(reader, "v", v_dim_name(reader.call()));
  args.kv_heads = reader.size("KV heads");
}

// After all other tensors.
inline void read_slots_and_sizes(Reader& reader, AppendArgs& args) {
  args.slots = reader.tensor("slots", KVGATE_I64, {"tokens"}).data<const int64_t>();
  args.device = reader.finish();
  args.tokens = reader.size("tokens");
  args.page_size = reader.size("page size");
  args.pool_pages = reader.size("pages");
}

inline AppendArgs read_append(const Call& call) {
  using namespace append_detail;
  AppendArgs args;
  args.preshuffled = call.uses("preshuffled");
  args.new_dtype = half_dtype(call);
  if (const PackedFormat* format = packed_format(call)) args.rule = format->rule;

  Reader reader(call);
  if (call.uses("latent_cache") || call.uses("indexer_cache")) {
    read_single_cache(reader, args, call.uses("latent_cache"));
  } else {
    args.new_k = read_new_heads(reader, "k", "head dim");
    args.new_v = read_new_heads(reader, "v", v_dim_name(call));
    read_head_caches(reader, args);
  }
  args.pow2_scales = call.uses("pow2_scales") || args.k.packing.scales == KVGATE_U8;
  read_slots_and_sizes(reader, args);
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
