// Which keys a query sees, where they are in the cache, and what is done to their scores.
#pragma once

#include "common/attention.hpp"
#include "common/runs.hpp"

namespace kvgate::kernels {

struct KeyRange {
  int begin = 0;
  int end = 0;
};

// One query token. Its keys are numbered by position; when listed, by their place in its lists.
struct Query {
  int request = 0;
  int token = 0;  // Along the token axis of q, out and lse.
  int position = 0;
  int first_new = 0;  // The position of the request's first query.
  KeyRange keys;
  const int32_t* pages = nullptr;        // Or its list of slots, or of masked blocks.
  const int32_t* second_list = nullptr;  // Of full blocks, extra slots or selected pages.
  int first_entries = 0;                 // Those of `pages`, if a second list follows them.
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
  query.first_entries = *lists.mask.counts.row(query.request, head, q_block);
  int listed = query.first_entries;
  if (lists.full.counts.data != nullptr) {
    query.second_list = lists.full.indices.row(query.request, head, q_block);
    listed += *lists.full.counts.row(query.request, head, q_block);
  }
  query.keys.end = listed * lists.kv_block;
}

// `packed` counts the tokens of the whole batch. Block lists and selected pages differ by head.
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
    query.first_entries = args.slots.length(query.request);
    query.second_list = args.extra.slots.row(query.request, index);
    query.keys.end = query.first_entries + args.extra.slots.length(query.request);
    return query;
  }
  const int length = args.table.length(query.request);
  query.pages = args.table.row(query.request);
  query.first_new = length - tokens.count;
  query.position = query.first_new + index;
  if (query.position < 0) return query;
  query.keys = {args.first_key(query.position), query.position + 1};
  if (const SelectedPages& selected = args.selected; selected.count > 0) {
    const int page_size = args.table.page_size;
    query.second_list =
        selected.data + head / args.group() * selected.head_stride + packed * selected.token_stride;
    query.keys.end = smaller(selected.count, query.position / page_size + 1) * page_size;
  }
  if (args.tree_mask != nullptr) {
    query.keys.end = length;
    query.tree_row =
        args.tree_mask + (int64_t{query.request} * args.q_tokens + index) * args.q_tokens;
  }
  return query;
}

struct Key {
  bool visible;  // If not, its slots must not be read.
  bool extra;    // They are in the second pool.
  Slot k;
  Slot v;
};

// `j` is within query.keys.
KVGATE_PORTABLE Key find_key(const AttentionArgs& args, const Query& query, int j) {
  const int page_size = args.table.page_size;
  if (args.block_sparse) {
    const int listed = j / args.blocks.kv_block;
    const bool masked = listed < query.first_entries;
    const int block =
        masked ? query.pages[listed] : query.second_list[listed - query.first_entries];
    const Slot slot{query.request, block * args.blocks.kv_block + j % args.blocks.kv_block};
    return {slot.token < (masked ? query.position + 1 : page_size), false, slot, slot};
  }
  if (args.sparse) {
    const bool extra = j >= query.first_entries;
    const int flat = extra ? query.second_list[j - query.first_entries] : query.pages[j];
    const int slots_in_page = extra ? args.extra.page_size : page_size;
    const Slot slot{flat / slots_in_page, flat % slots_in_page};
    return {flat >= 0, extra, slot, slot};
  }
  if (args.selected.count > 0) {
    j = query.second_list[j / page_size] * page_size + j % page_size;
    if (j < 0 || j > query.position) return {};
  }
  const bool drafted = query.tree_row != nullptr && j >= query.first_new;
  const int32_t* entry = query.pages + j / page_size;
  return {!drafted || query.tree_row[j - query.first_new] != 0,
          false,
          {entry[0], j % page_size},
          {entry[args.table.v_offset], j % page_size}};
}

// Of a visible key.
KVGATE_PORTABLE const Cache& k_cache_of(const AttentionArgs& args, const Key& key) {
  return key.extra ? args.extra.cache : args.k;
}

KVGATE_PORTABLE const Cache& v_cache_of(const AttentionArgs& args, const Key& key) {
  return key.extra ? args.extra.cache : args.v;
}

KVGATE_PORTABLE Run query_run(const AttentionArgs& args, const Query& query, int head, int d = 0) {
  return {element(args.q.data, args.q.dtype, args.q.offset(query.request, query.token, head) + d),
          args.q.dtype, args.qk_dim - d};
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
