// What only plan can validate, from the host copies: that lengths fit the page table, and that the
// entries in use are pages of the pool.
#pragma once

#include <string>

#include "common/keys.hpp"
#include "common/logits.hpp"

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

// The same arguments, with the host's copies of tables and lengths in place of the device's.
inline AttentionArgs on_host(const Call& call, AttentionArgs args) {
  const bool csr = call.uses("csr_table");
  args.table.pages = host_copy(call, csr ? "page_indices" : "page_table");
  args.table.lengths = host_copy(call, csr ? "last_page_len" : "lengths");
  args.table.indptr = host_copy(call, "page_indptr");
  args.q_indptr = host_copy(call, "q_indptr");
  args.slots.data = host_copy(call, "indices");
  return args;
}

inline void check_tables(const Call& call, const AttentionArgs& on_device) {
  if (on_device.sparse) return;
  const AttentionArgs args = on_host(call, on_device);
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
    const int first = args.window > 0 ? std::max(length - queries + 1 - args.window, 0) : 0;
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

}  // namespace kvgate::kernels
