// Tensor parallelism: each device has some query heads, and the KV heads that they use.
#include <algorithm>

#include "harness/core/error.hpp"
#include "harness/operators/splits/paged_splits.hpp"
#include "harness/tensors/slices.hpp"

namespace kvgate::harness {
namespace {

// The indexer's logits are sums over heads, so the devices' are added up.
void add_logits(const Problem& whole, const std::vector<Problem>& shards) {
  const auto& logits = whole.tensor("logits");
  put_slice(whole, shards.front(), "logits", {0, 0, logits.shape[0]});
  const auto* const lengths = whole.data<std::int32_t>(whole.tensor("lengths"));
  for (Index row = 0; row < logits.shape[0]; ++row) {
    std::vector<double> sums(lengths[row]);
    for (const auto& shard : shards) {
      const auto* const part = shard.data<float>(logits, {row});
      for (std::size_t key = 0; key < sums.size(); ++key) sums[key] += part[key];
    }
    std::ranges::copy(sums, whole.data<float>(logits, {row}));
  }
}

void keep_kv_heads(Problem& shard, int device, int devices) {
  const auto* cache = shard.find("k_cache");
  if (cache == nullptr) return;
  if (cache->buffer == shard.tensor("v_cache").buffer)
    throw NotSupported("K and V in one tensor are not split by heads");
  const Index heads = cache->shape[2];
  const Index first = heads * device / devices;
  const Index count = std::max<Index>(heads / devices, 1);
  for (const auto* name : {"k_cache", "v_cache"}) keep_slice(shard, name, {2, first, count});
  keep_slice(shard, "selected_pages", {0, first, count});
  if (!shard.uses("head_scales")) return;
  for (const auto* name : {"q_scale", "k_scale", "v_scale"})
    keep_slice(shard, name, {0, first, count});
}

}  // namespace

Split split_by_heads(const Problem& whole, int devices) {
  const Index heads = whole.tensor("q").shape[2] / devices;
  Split split;
  for (int device = 0; device < devices; ++device) {
    auto& shard = split.shards.emplace_back(DevicePart{device, whole}).problem;
    for (const auto* name : {"q", "weights", "out", "lse"}) {
      keep_slice(shard, name, {2, device * heads, heads});
    }
    if (whole.uses("kv_mxfp4")) keep_slice(shard, "q_scale", {2, device * heads, heads});
    for (const auto* name : {"sinks", "alibi_slopes"})
      keep_slice(shard, name, {0, device * heads, heads});
    keep_kv_heads(shard, device, devices);
  }
  split.join = [heads](const Problem& joined, const std::vector<Problem>& shards) {
    if (joined.find("logits") != nullptr) return add_logits(joined, shards);
    for (Index device = 0; device < std::ssize(shards); ++device) {
      for (const auto* name : {"out", "lse"})
        put_slice(joined, shards[device], name, {2, device * heads, heads});
    }
  };
  return split;
}

}  // namespace kvgate::harness
