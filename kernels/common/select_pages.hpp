// The arguments of select_pages as plain values, and the steps of a choice.
#pragma once

#include "common/check_tables.hpp"
#include "common/read_attention.hpp"

namespace kvgate::kernels {

// A list is one query token's pages for one KV head. Lists are numbered as the rows of q are.
struct SelectArgs {
  int device = 0;
  int batch = 0;
  int q_tokens = 0;
  int heads = 0;
  int pool_pages = 0;
  int selected = 0;
  int first_pages = 0;
  int last_pages = 0;
  const void* q = nullptr;
  Cache cache;
  PageTable table;
  int32_t* out = nullptr;
  float* scores = nullptr;  // [lists, width], in the workspace.

  KVGATE_PORTABLE int64_t lists() const { return int64_t{batch} * q_tokens * heads; }
  KVGATE_PORTABLE int64_t score_count() const { return lists() * table.width; }
  KVGATE_PORTABLE int request(int64_t list) const {
    return static_cast<int>(list / heads / q_tokens);
  }
  KVGATE_PORTABLE int keys(int64_t list) const {
    const int later_tokens = q_tokens - 1 - static_cast<int>(list / heads % q_tokens);
    return table.length(request(list)) > later_tokens ? table.length(request(list)) - later_tokens
                                                      : 0;
  }
  KVGATE_PORTABLE int pages(int64_t list) const {
    return static_cast<int>(divide_up(keys(list), table.page_size));
  }
  KVGATE_PORTABLE int32_t* entries(int64_t list) const {
    return out + (list % heads * batch * q_tokens + list / heads) * selected;
  }
};

// Over every `step`th key of a page, from `first` on.
KVGATE_PORTABLE float page_score(const SelectArgs& args, int64_t list, int page, int first = 0,
                                 int step = 1) {
  if (page < args.first_pages || page >= args.pages(list) - args.last_pages) return INFINITY;
  const int dim = args.cache.dim;
  const int keys = smaller(args.table.page_size, args.keys(list) - page * args.table.page_size);
  const auto* q = static_cast<const Bf16::Code*>(args.q) + list * dim;
  float best = -INFINITY;
  for (int token = first; token < keys; token += step) {
    const Slot slot{args.table.row(args.request(list))[page], token};
    const auto* k = reinterpret_cast<const Bf16::Code*>(row_at(args.cache, slot, 0));
    float dot = 0.0f;
    for (int d = 0; d < dim; d += 8) {
      float part = 0.0f;
      for (int i = d; i < d + 8; ++i) part += Bf16::decode(q[i]) * Bf16::decode(k[i]);
      dot += part;
    }
    best = fmaxf(best, dot);
  }
  return best;
}

// Pages rank by score, and then by number. A rank of 0 is no page.
KVGATE_PORTABLE int page_of_rank(uint64_t rank) {
  return static_cast<int>(~static_cast<uint32_t>(rank));
}

// The highest rank below `limit` among every `step`th page, from `first` on.
KVGATE_PORTABLE uint64_t next_rank(const SelectArgs& args, int64_t list, uint64_t limit,
                                   int first = 0, int step = 1) {
  uint64_t best = 0;
  const int pages = args.pages(list);
  for (int page = first; page < pages; page += step) {
    const uint32_t bits = to_bits(args.scores[list * args.table.width + page]);
    const uint64_t rank = uint64_t{bits > magnitude_mask ? ~bits : bits | ~magnitude_mask} << 32 |
                          ~static_cast<uint32_t>(page);
    if (rank < limit && rank > best) best = rank;
  }
  return best;
}

// All of a list, from its scores, by one thread.
KVGATE_PORTABLE void take_best(const SelectArgs& args, int64_t list) {
  uint64_t rank = UINT64_MAX;
  for (int entry = 0; entry < args.selected; ++entry) {
    rank = next_rank(args, list, rank);
    args.entries(list)[entry] = page_of_rank(rank);
  }
}

inline SelectArgs read_select(const Call& call) {
  Reader reader(call);
  SelectArgs args;
  const Tensor q =
      reader.tensor("q", KVGATE_BF16, {"batch", "query tokens", "KV heads", "head dim"});
  const Tensor cache = reader.tensor("kv_cache", KVGATE_BF16, {"pages", "page size", "head dim"});
  args.table = attention_detail::read_table(reader);
  args.batch = reader.size("batch");
  args.q_tokens = reader.size("query tokens");
  const Tensor out = reader.tensor("selected_pages", KVGATE_I32,
                                   {"KV heads", args.batch * args.q_tokens, Extent::any()});
  args.device = reader.finish();
  args.heads = reader.size("KV heads");
  args.pool_pages = reader.size("pages");
  args.table.page_size = reader.size("page size");
  args.selected = static_cast<int>(out.shape(2));
  args.first_pages = reader.integer("first_pages", 0, args.selected);
  args.last_pages = reader.integer("last_pages", 0, args.selected - args.first_pages);
  args.q = q.data();
  args.cache = cache_in(cache, reader.size("head dim"));
  args.out = out.data<int32_t>();
  args.scores = static_cast<float*>(call.workspace());
  if (args.cache.dim % 8 != 0) throw Unsupported("the head dim must be a multiple of 8");
  return args;
}

inline void check_tables(const Call& call, SelectArgs args) {
  args.table.pages = host_copy(call, "page_table");
  args.table.lengths = host_copy(call, "lengths");
  const PagePool pool{"page_table", args.pool_pages, args.table.page_size};
  for (int request = 0; request < args.batch; ++request) {
    const int length = args.table.length(request);
    check_length("page_table", int64_t{args.table.width} * args.table.page_size, request, length);
    pool.check(args.table.row(request), {0, length});
  }
}

// What every kernel of the operator does before `run`.
struct SelectsPages {
  Needs query(const Call& call) { return {sizeof(float) * read_select(call).score_count()}; }
  void plan(const Call& call) { check_tables(call, read_select(call)); }
};

}  // namespace kvgate::kernels
