// Split-KV: how attention is cut into tasks, what each leaves in the workspace, and the last step
// of the softmax.
#pragma once

#include <algorithm>
#include <cstddef>

#include "common/keys.hpp"

namespace kvgate::kernels {

// A sum of exponentials, as sum * exp(max).
struct Mass {
  float max;
  float sum;

  static KVGATE_PORTABLE Mass none() { return {-INFINITY, 0.0f}; }

  // What restates this mass against a maximum that is no smaller. Equal infinities give 1.
  KVGATE_PORTABLE float factor(float new_max) const {
    return max == new_max ? 1.0f : expf(max - new_max);
  }
};

template <class MassOf>
KVGATE_PORTABLE Mass sum_masses(int count, const MassOf& mass_of) {
  Mass total = Mass::none();
  for (int i = 0; i < count; ++i) total.max = fmaxf(total.max, mass_of(i).max);
  for (int i = 0; i < count; ++i) {
    const Mass mass = mass_of(i);
    total.sum += mass.sum * mass.factor(total.max);
  }
  return total;
}

// One query token, some heads of one group, and one split of its keys.
struct Task {
  int64_t packed;
  int kv_head;
  int first_head;
  int heads;
  int split;
};

struct Schedule {
  int tile_heads = 1;
  int splits = 1;
  float* partials = nullptr;  // [tokens, heads, splits]: v_dim unnormalised sums, then a Mass.

  KVGATE_PORTABLE int head_tiles(const AttentionArgs& args) const {
    return static_cast<int>(divide_up(args.group(), tile_heads));
  }
  KVGATE_PORTABLE int64_t tasks(const AttentionArgs& args) const {
    return args.tokens * args.kv_heads * head_tiles(args) * splits;
  }

  // Neighbouring tasks read the same keys, so that a cache serves all but the first.
  KVGATE_PORTABLE Task task(const AttentionArgs& args, int64_t index) const {
    const int tiles = head_tiles(args);
    const int first = static_cast<int>(index % tiles) * tile_heads;
    index /= tiles;
    const int kv_head = static_cast<int>(index % args.kv_heads);
    index /= args.kv_heads;
    return {index / splits, kv_head, kv_head * args.group() + first,
            smaller(tile_heads, args.group() - first), static_cast<int>(index % splits)};
  }

  KVGATE_PORTABLE KeyRange keys_of_split(KeyRange all, int split) const {
    const int64_t count = all.end - all.begin;
    return {all.begin + static_cast<int>(count * split / splits),
            all.begin + static_cast<int>(count * (split + 1) / splits)};
  }

  // `row` is packed token * heads + head.
  KVGATE_PORTABLE float* sums(const AttentionArgs& args, int64_t row, int split) const {
    return partials + (row * splits + split) * partial_floats(args);
  }
  KVGATE_PORTABLE Mass& mass(const AttentionArgs& args, int64_t row, int split) const {
    return *reinterpret_cast<Mass*>(sums(args, row, split) + args.v_dim);
  }
  KVGATE_PORTABLE Mass total_mass(const AttentionArgs& args, int64_t row) const {
    return sum_masses(splits, [&](int split) { return mass(args, row, split); });
  }

  static KVGATE_PORTABLE int partial_floats(const AttentionArgs& args) { return args.v_dim + 2; }
  std::size_t partial_bytes(const AttentionArgs& args) const {
    return args.tokens * args.heads * splits * partial_floats(args) * sizeof(float);
  }
  // An unsplit task writes the output itself.
  std::size_t workspace_bytes(const AttentionArgs& args) const {
    return splits > 1 ? partial_bytes(args) : 0;
  }
};

struct SplitPolicy {
  int tile_heads;
  int enough_tasks;  // To occupy the device.
  int fewest_keys;   // That are worth a split of their own.
};

// From capacities, never from lengths, so that a captured graph stays right as lengths grow.
inline Schedule make_schedule(const AttentionArgs& args, SplitPolicy policy, void* workspace) {
  // With block lists, each head has keys of its own.
  Schedule schedule{args.block_sparse ? 1 : policy.tile_heads, 1, static_cast<float*>(workspace)};
  const int64_t keys =
      args.window > 0 ? std::min<int64_t>(args.window, args.most_keys()) : args.most_keys();
  const int64_t automatic =
      std::min(divide_up(policy.enough_tasks, std::max<int64_t>(schedule.tasks(args), 1)),
               keys / policy.fewest_keys);
  schedule.splits = static_cast<int>(
      std::clamp<int64_t>(args.splits > 0 ? args.splits : automatic, 1, most_splits));
  return schedule;
}

// The end of one head's softmax, with its sink.
struct Normaliser {
  float factor;  // On sums that are stated against the mass's maximum.
  float lse;
};

KVGATE_PORTABLE Normaliser normaliser(const AttentionArgs& args, int head, Mass keys) {
  const Mass sink = args.sinks != nullptr ? Mass{args.sinks[head], 1.0f} : Mass::none();
  if (keys.sum == 0) return {0.0f, sink.max};
  const float max = fmaxf(keys.max, sink.max);
  const float sum = keys.sum * keys.factor(max) + sink.sum * sink.factor(max);
  return {args.v.scale.of(head / args.group()) * keys.factor(max) / sum, max + logf(sum)};
}

KVGATE_PORTABLE void store_head(const HeadRows& rows, const Query& query, int head, int d,
                                float value) {
  if (rows.data == nullptr) return;
  store(rows.data, rows.dtype, rows.offset(query.request, query.token, head) + d, value);
}

}  // namespace kvgate::kernels
