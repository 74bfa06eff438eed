// Which keys a query sees, where they are in the cache, and what is done to their scores.
#pragma once

#include "common/attention.hpp"
#include "common/numbers.hpp"

namespace kvgate::kernels {

struct KeyRange {
  int begin = 0;
  int end = 0;
};

// One query token. Its keys are numbered by position; when sparse, by their place in its list.
struct Query {
  int request = 0;
  int token = 0;  // Along the token axis of q, out and lse.
  int position = 0;
  int first_new = 0;  // The position of the request's first query.
  KeyRange keys;
  const int32_t* pages = nullptr;  // Or its list of slots, or of masked blocks.
  const int32_t* full_blocks = nullptr;
  int masked_blocks = 0;
  const uint8_t* tree_row = nullptr;
};

// The request that owns a packed token: the last to start at or before it.
KVGATE_PORTABLE int request_of(const AttentionArgs& args, int64_t packed) {
  if (args.q_indptr == nullptr) return static_cast<int>(packed / args.q_tokens);
  int low = 0;
  for (int high = args.batch; high - low > 1;) {
    const int middle = low + (high - low) / 2;
    (args.q_indptr[middle] <= packed ? low : high) = middle;
  }
  return low;
}

// The keys of the masked blocks are numbered first, and then those of the full ones.
KVGATE_PORTABLE void list_blocks(const AttentionArgs& args, int head, Query& query) {
  const BlockLists& lists = args.blocks;
  const int q_block = query.token / lists.q_block;
  query.position = args.table.page_size - args.q_tokens + query.token;
  query.pages = lists.mask.indices.row(query.request, head, q_block);
  query.masked_blocks = *lists.mask.counts.row(query.request, head, q_block);
  int listed = query.masked_blocks;
  if (lists.full.counts.data != nullptr) {
    query.full_blocks = lists.full.indices.row(query.request, head, q_block);
    listed += *lists.full.counts.row(query.request, head, q_block);
  }
  query.keys.end = listed * lists.kv_block;
}

// `packed` counts the tokens of the whole batch. Only block lists differ by head.
KVGATE_PORTABLE Query find_query(const AttentionArgs& args, int64_t packed, int head) {
  Query query;
  query.request = request_of(args, packed);
  query.token = static_cast<int>(args.q_indptr != nullptr ? packed : packed % args.q_tokens);
  const TokenRange tokens = args.queries(query.request);
  const int index = query.token - tokens.first;
  if (index >= tokens.count) return query;  // Padding after the last request.
  if (args.block_sparse) {
    list_blocks(args, head, query);
    return query;
  }
  if (args.sparse) {
    query.pages = args.slots.row(query.request, index);
    query.keys.end = args.slots.count;
    return query;
  }
  const int length = args.table.length(query.request);
  query.pages = args.table.row(query.request);
  query.first_new = length - tokens.count;
  query.position = query.first_new + index;
  if (query.position < 0) return query;
  query.keys.end = query.position + 1;
  if (args.window > 0 && query.keys.end > args.window) {
    query.keys.begin = query.keys.end - args.window;
  }
  if (args.tree_mask != nullptr) {
    query.keys.end = length;
    query.tree_row =
        args.tree_mask + (int64_t{query.request} * args.q_tokens + index) * args.q_tokens;
  }
  return query;
}

struct Slot {
  int page;
  int token;
};

struct Key {
  bool visible;  // If not, its slots must not be read.
  Slot k;
  Slot v;
};

// `j` is within query.keys.
KVGATE_PORTABLE Key find_key(const AttentionArgs& args, const Query& query, int j) {
  const int page_size = args.table.page_size;
  if (args.block_sparse) {
    const int listed = j / args.blocks.kv_block;
    const bool masked = listed < query.masked_blocks;
    const int block =
        masked ? query.pages[listed] : query.full_blocks[listed - query.masked_blocks];
    const Slot slot{query.request, block * args.blocks.kv_block + j % args.blocks.kv_block};
    return {slot.token < (masked ? query.position + 1 : page_size), slot, slot};
  }
  if (args.sparse) {
    const Slot slot{query.pages[j] / page_size, query.pages[j] % page_size};
    return {query.pages[j] >= 0, slot, slot};
  }
  const bool drafted = query.tree_row != nullptr && j >= query.first_new;
  const int32_t* entry = query.pages + j / page_size;
  return {!drafted || query.tree_row[j - query.first_new] != 0,
          {entry[0], j % page_size},
          {entry[args.table.v_offset], j % page_size}};
}

// Where the parts of a packed MLA token are, in bytes.
struct Mla656 {
  static constexpr int group = 128;  // Values per scale.
  static constexpr int scales = 512;
  static constexpr int rope = 528;
};
struct Mla584 {
  static constexpr int group = 64;
  static constexpr int rope = 448;
  static constexpr int scale_row = 8;  // Per token, after the page's data rows.
};

KVGATE_PORTABLE float decode_ue8m0(uint32_t code) {
  return from_bits(code == 0xff ? nan_bits : code == 0 ? 1u << 22 : code << 23);
}

// The values of a cache row from value d on, as far as their format lasts. The scale of the whole
// tensor is left out: applied to scores and outputs instead, it keeps sums of small integers exact.
KVGATE_PORTABLE Run cache_run(const AttentionArgs& args, const Cache& cache, Slot slot, int kv_head,
                              int d) {
  const uint8_t* row =
      element(cache.data, cache.dtype, cache.offset(slot.page, slot.token, kv_head));
  if (args.format == CacheFormat::plain) {
    return {element(row, cache.dtype, d), cache.dtype, args.qk_dim - d};
  }
  const int quantised = args.qk_dim - mla_rope_dim;
  const bool scales_in_row = args.format == CacheFormat::mla_656;
  if (d >= quantised) {
    const uint8_t* rope = row + (scales_in_row ? Mla656::rope : Mla584::rope);
    return {element(rope, KVGATE_BF16, d - quantised), KVGATE_BF16, args.qk_dim - d};
  }
  if (scales_in_row) {
    return {row + d, KVGATE_E4M3, Mla656::group - d % Mla656::group,
            load(row + Mla656::scales, KVGATE_F32, d / Mla656::group)};
  }
  const uint8_t* scales =
      element(cache.data, cache.dtype, cache.offset(slot.page, args.table.page_size, 0));
  return {row + d, KVGATE_E4M3, Mla584::group - d % Mla584::group,
          decode_ue8m0(scales[slot.token * Mla584::scale_row + d / Mla584::group])};
}

KVGATE_PORTABLE Run query_run(const AttentionArgs& args, const Query& query, int head) {
  return {element(args.q.data, args.q.dtype, args.q.offset(query.request, query.token, head)),
          args.q.dtype, args.qk_dim};
}

// What turns the dot product of stored values into a score.
KVGATE_PORTABLE float score_scale(const AttentionArgs& args, int kv_head) {
  return args.scale * args.q_scale.of(kv_head) * args.k.scale.of(kv_head);
}

KVGATE_PORTABLE float cap_and_bias(const AttentionArgs& args, float score, int head, int distance) {
  if (args.softcap > 0) score = args.softcap * tanhf(score / args.softcap);
  if (args.alibi_slopes != nullptr) score -= args.alibi_slopes[head] * distance;
  return score;
}

}  // namespace kvgate::kernels
