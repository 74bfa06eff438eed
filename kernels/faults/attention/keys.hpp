// Which keys a block loads and from where, with the faults of paging and masking.
#pragma once

#include "faults/attention/job.hpp"
#include "faults/runtime/decode.hpp"

namespace KVGATE_FAULTS {

KVGATE_TEAM int round_down(int value, int multiple) { return value / multiple * multiple; }
KVGATE_TEAM int round_up(int value, int multiple) {
  return round_down(value + multiple - 1, multiple);
}

// The keys of a split, and the wider range that is loaded for them.
struct KeySpan {
  KeyRange seen;
  KeyRange loaded;
};

KVGATE_TEAM KeySpan find_span(const AttentionJob& job, const Query& query, int split) {
  KeyRange all = query.keys;
  if (job.key_limits != nullptr) all.end = smaller(all.end, job.key_limits[query.request]);
  const KeyRange seen = job.schedule.keys_of_split(all, split);
  KeyRange loaded = seen;
  if (seen.begin >= seen.end) return {seen, loaded};

  // Whole tiles are loaded, as far as the last page goes, and the extra keys get a weight of zero.
  constexpr int tile = 64;
  const int page_size = job.args.table.page_size;
  if (job.fault == Fault::value_tail_loaded) {
    loaded.end = smaller(round_up(seen.end, tile), round_up(seen.end, page_size));
  }
  if (job.fault == Fault::window_masked_by_zero) {
    loaded.begin -= seen.begin % tile;
  }
  return {seen, loaded};
}

struct TileKey {
  Key key;
  bool loaded;  // Its V is read, visible or not.
};

KVGATE_TEAM TileKey locate(const AttentionJob& job, Query query, KeySpan span, int j) {
  if (j >= span.loaded.end) return {};
  const bool seen = j >= span.seen.begin && j < span.seen.end;
  if (!seen) query.tree_row = nullptr;
  Key key = find_key(job.args, query, j);
  const bool loaded = key.visible;
  key.visible = key.visible && seen;

  if (job.fault == Fault::dropped_key && j == (query.keys.begin + query.keys.end) / 2) return {};

  // Wide heads take two V tiles to an outer step, and the second keeps the first's page index.
  constexpr int v_tile = 32;
  if (job.fault == Fault::value_page_lags && job.args.v_dim == 256 && j / v_tile % 2 == 1 &&
      j - v_tile >= query.keys.begin) {
    key.v.page = find_key(job.args, query, j - v_tile).v.page;
  }
  return {key, loaded};
}

KVGATE_TEAM void decode_slot(const AttentionJob& job, Cache cache, Slot slot, int kv_head, int dim,
                             float* values) {
  if (job.fault == Fault::page_offset_32) {
    cache.data = element(cache.data, cache.dtype, product_32(slot.page, cache.page_stride));
    slot.page = 0;
  }
  decode_row(dim, [&](int d) { return cache_run(cache, slot, kv_head, d); }, values);
}

// Loads of page ids whose values are then masked, so that the output is right whatever they hit.
KVGATE_TEAM void prefetch_page_ids(const AttentionJob& job, const Query& query) {
  const AttentionArgs& args = job.args;
  const PageTable& table = args.table;
  if (job.fault == Fault::table_overread) {
    team::touch(table.indptr != nullptr ? table.row(args.batch)
                                        : table.row(args.batch - 1) + table.v_offset + table.width);
  }

  constexpr int tile = 128;
  if (query.keys.end == 0 || args.block_sparse) return;
  const int last_used = (query.keys.end - 1) / table.page_size;
  const int tile_end = round_up(query.keys.end, tile);
  if (job.fault == Fault::last_tile_pages) {
    team::each(tile, [&](int row) {
      team::touch(query.pages + (tile_end - tile + row) / table.page_size);
    });
  }
  if (job.fault == Fault::tile_page_ids && job.fp8_cache() &&
      (table.page_size == 32 || table.page_size == 64)) {
    team::each(tile / table.page_size, [&](int i) {
      const int entry = (tile_end - tile) / table.page_size + i;
      if (job.fixed && entry > last_used) return;
      team::touch(query.pages + entry);
      team::touch(query.pages + table.v_offset + entry);
    });
  }
}

}  // namespace KVGATE_FAULTS
