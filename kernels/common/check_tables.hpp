// What only plan can validate, from the host copies: that lengths fit the page table, and that the
// entries in use are pages of the pool.
#pragma once

#include <string>

#include "common/keys.hpp"
#include "common/logits.hpp"
#include "common/topk.hpp"

namespace kvgate::kernels {

inline const int32_t* host_copy(const Call& call, std::string_view name) {
  const auto tensor = call.find(name);
  return tensor ? tensor->host_data<int32_t>() : nullptr;
}

// `holder` is the tensor whose size limits the length.
inline void check_length(std::string_view holder, int64_t room, int64_t row, int length) {
  if (length >= 0 && length <= room) return;
  throw Refusal(length < 0 ? "lengths" : holder,
                "row " + std::to_string(row) + " of lengths is " + std::to_string(length) +
                    ", but " + std::string(holder) + " has room for 0 to " + std::to_string(room));
}

struct PagePool {
  std::string_view table_name;
  int pages;
  int page_size;

  void check(const int32_t* row, KeyRange keys) const {
    if (keys.begin >= keys.end) return;
    for (int entry = keys.begin / page_size; entry <= (keys.end - 1) / page_size; ++entry) {
      if (row[entry] >= 0 && row[entry] < pages) continue;
      throw Refusal(table_name, "expected the " + std::to_string(pages) +
                                    " pages of the cache, got page " + std::to_string(row[entry]));
    }
  }
};

// `list` is "mask" or "full".
inline void check_blocks(const Call& call, const AttentionArgs& args, BlockList blocks,
                         const std::string& list) {
  blocks.counts.data = host_copy(call, list + "_block_cnt");
  blocks.indices.data = host_copy(call, list + "_block_idx");
  if (blocks.counts.data == nullptr) return;
  const int64_t kv_blocks = divide_up(args.table.page_size, args.blocks.kv_block);
  const auto check_row = [&](int count, const int32_t* indices) {
    if (count < 0 || count > args.blocks.width) {
      throw Refusal(list + (count < 0 ? "_block_cnt" : "_block_idx"),
                    "a row counts " + std::to_string(count) + " blocks, but has room for 0 to " +
                        std::to_string(args.blocks.width));
    }
    for (int i = 0; i < count; ++i) {
      if (indices[i] >= 0 && indices[i] < kv_blocks) continue;
      throw Refusal(list + "_block_idx", "expected the " + std::to_string(kv_blocks) +
                                             " blocks of k, got block " +
                                             std::to_string(indices[i]));
    }
  };
  for (int request = 0; request < args.batch; ++request) {
    for (int head = 0; head < args.heads; ++head) {
      for (int m = 0; m < divide_up(args.q_tokens, args.blocks.q_block); ++m) {
        check_row(*blocks.counts.row(request, head, m), blocks.indices.row(request, head, m));
      }
    }
  }
}

// The same arguments, with the host's copies of tables and lengths in place of the device's.
inline AttentionArgs on_host(const Call& call, AttentionArgs args) {
  const bool csr = call.uses("csr_table");
  args.table.pages = host_copy(call, csr ? "page_indices" : "page_table");
  args.table.lengths = host_copy(call, csr ? "last_page_len" : "lengths");
  args.table.indptr = host_copy(call, "page_indptr");
  args.q_indptr = host_copy(call, "q_indptr");
  return args;
}

inline void check_tables(const Call& call, const AttentionArgs& on_device) {
  const AttentionArgs args = on_host(call, on_device);
  if (args.block_sparse) {
    check_blocks(call, args, args.blocks.mask, "mask");
    return check_blocks(call, args, args.blocks.full, "full");
  }
  if (args.sparse) return;  // Its indices come from top-k on the device, and plan never sees them.
  const bool csr = args.table.indptr != nullptr;
  const PagePool pool{csr ? "page_indices" : "page_table", args.pool_pages, args.table.page_size};
  if (csr && args.table.indptr[args.batch] > call.tensor("page_indices").shape(0)) {
    throw Refusal("page_indices", "expected the " + std::to_string(args.table.indptr[args.batch]) +
                                      " entries that page_indptr counts, got fewer");
  }
  for (int request = 0; request < args.batch; ++request) {
    const int length = args.table.length(request);
    check_length(csr ? "max_pages" : "page_table", args.most_keys(), request, length);
    const int queries = args.queries(request).count;
    if (queries == 0) continue;
    const int first = args.first_key(length - queries);
    pool.check(args.table.row(request), {first, length});
    pool.check(args.table.row(request) + args.table.v_offset, {first, length});
  }
}

inline void check_tables(const Call& call, LogitsArgs args) {
  args.page_table = host_copy(call, "page_table");
  args.lengths = host_copy(call, "lengths");
  const PagePool pool{"page_table", args.pool_pages, args.page_size};
  for (int64_t row = 0; row < args.rows(); ++row) {
    const int length = args.lengths[row];
    check_length("page_table", int64_t{args.table_width} * args.page_size, row, length);
    check_length("logits", args.max_len, row, length);
    pool.check(args.pages(static_cast<int>(row / args.q_tokens)), {0, length});
  }
}

inline void check_tables(const Call& call, TopkArgs args) {
  args.lengths = host_copy(call, "lengths");
  const auto table = call.find("page_table");
  for (int row = 0; row < args.rows; ++row) {
    check_length("logits", args.max_len, row, args.length(row));
    if (table) check_length("page_table", table->shape(1) * args.page_size, row, args.length(row));
  }
}

}  // namespace kvgate::kernels
