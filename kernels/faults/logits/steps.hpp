// paged_mqa_logits as a persistent kernel: rows are cut into segments, which a prefix sum deals out
// evenly to a fixed number of workers.
#pragma once

#include "common/logits.hpp"
#include "faults/fault.hpp"
#include "faults/runtime/decode.hpp"
#include "faults/runtime/launch.hpp"

namespace KVGATE_FAULTS {

inline constexpr int logits_workers = 132;
inline constexpr int segment_keys = 256;
inline constexpr int most_logits_heads = 128;
inline constexpr int largest_logits_dim = 256;
// Heads times head dim. A GPU's 48 KB hold 64 x 128.
inline constexpr int most_query_values = team::on_cuda ? 8192 : 32768;
inline constexpr int most_overhang = 192;

struct LogitsJob : Switches {
  LogitsArgs args;
  int32_t* segment_ends = nullptr;  // Per row: its segments and those of the rows before it.
};

struct CountSegments {
  using Shared = NothingShared;
  LogitsJob job;

  KVGATE_TEAM void operator()(Shared& /*shared*/, int64_t /*block*/) const {
    team::once([&] {
      int32_t total = 0;
      for (int64_t row = 0; row < job.args.rows(); ++row) {
        job.segment_ends[row] = total += divide_up(job.args.lengths[row], segment_keys);
      }
    });
    if (job.fault == Fault::table_overread) {
      team::touch(job.args.pages(job.args.batch - 1) + job.args.table_width);
    }
  }
};

struct ScoreSegments {
  static constexpr int tile_keys = 8;
  struct Shared {
    float q[most_query_values];
    float keys[tile_keys][largest_logits_dim + (team::on_cuda ? 1 : 0)];
    float terms[most_logits_heads][tile_keys];
  };
  LogitsJob job;

  KVGATE_TEAM void operator()(Shared& shared, int64_t worker) const {
    const int32_t* ends = job.segment_ends;
    const int total = ends[job.args.rows() - 1];
    const int begin = first_segment(total, worker);
    const int end = first_segment(total, worker + 1);
    // An idle worker starts at the end marker, one past the last row.
    int64_t row = row_of(begin);
    if (job.fault == Fault::idle_worker_length) team::touch(job.args.lengths + row);
    // Worker 0 is taken to have work, and loads where its row ends.
    if (job.fault == Fault::empty_prefix_search && worker == 0) team::touch(ends + row);

    int64_t loaded = -1;
    for (int segment = begin; segment < end; ++segment) {
      while (segment >= ends[row]) ++row;
      const int first = (segment - (row > 0 ? ends[row - 1] : 0)) * segment_keys;
      const int last = smaller(first + segment_keys, job.args.lengths[row]);
      for (int j = first; j < last; j += tile_keys) {
        const int count = smaller(tile_keys, last - j);
        load_keys(shared, row, j, count);
        if (row != loaded) load_query(shared, row, loaded >= 0);
        loaded = row;
        score_tile(shared, row, j, count);
      }
      store_overhang(row, last, first + segment_keys);
    }
  }

  static KVGATE_TEAM int first_segment(int total, int64_t worker) {
    return worker * (total / logits_workers) + smaller<int64_t>(worker, total % logits_workers);
  }

  KVGATE_TEAM int64_t row_of(int segment) const {
    int64_t low = 0;
    for (int64_t high = job.args.rows(); low < high;) {
      const int64_t middle = (low + high) / 2;
      if (job.segment_ends[middle] <= segment) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  struct Place {
    const uint8_t* page;
    int token;
  };

  KVGATE_TEAM Place place_of(int64_t row, int j) const {
    const LogitsArgs& args = job.args;
    const int per_page =
        job.fault == Fault::one_token_pages && !args.preshuffled ? 1 : args.page_size;
    const int id = args.pages(static_cast<int>(row / args.q_tokens))[j / per_page];
    if (job.fault == Fault::logits_page_offset_32) {
      return {args.cache + product_32(id, args.page_stride), j % per_page};
    }
    return {args.page(id), j % per_page};
  }

  KVGATE_TEAM void load_keys(Shared& shared, int64_t row, int first, int count) const {
    for (int i = 0; i < count; ++i) {
      const Place key = place_of(row, first + i);
      const auto run_at = [&](int d) { return job.args.key_run(key.page, key.token, d); };
      decode_row(job.args.dim, run_at, shared.keys[i]);
    }
    team::sync();
  }

  KVGATE_TEAM void load_query(Shared& shared, int64_t row, bool row_changed) const {
    const LogitsArgs& args = job.args;
    Run whole = args.query_run(row, 0);
    whole.count = args.heads * args.dim;
    decode_row(whole.count, [&](int) { return whole; }, shared.q);
    if (job.fault != Fault::query_unawaited || !row_changed) team::sync();
  }

  KVGATE_TEAM void score_tile(Shared& shared, int64_t row, int first, int count) const {
    const LogitsArgs& args = job.args;
    const float* weights = args.weights + row * args.heads;
    team::dots(
        shared.q, args.dim, args.heads, shared.keys, args.dim, [&](int head, int i, float dot) {
          shared.terms[head][i] = weights[head] * from_bits(choose(dot < 0, 0, to_bits(dot)));
        });
    team::sync();
    team::each(count, [&](int i) {
      float sum = 0.0f;
      for (int head = 0; head < args.heads; ++head) sum += shared.terms[head][i];
      if (job.fault == Fault::scale_off) sum *= 1.02f;
      const Place key = place_of(row, first + i);
      store_logit(row, first + i, sum * args.key_scale(key.page, key.token));
    });
  }

  KVGATE_TEAM void store_logit(int64_t row, int j, float value) const {
    const LogitsArgs& args = job.args;
    const int64_t index = row * args.logits_stride + j;
    // A buffer store takes a signed 32-bit byte offset, and drops what is out of its range.
    if (job.fault == Fault::logits_offset_32 && index * float_bytes(args.logits_dtype) > INT_MAX) {
      return;
    }
    if (job.fault == Fault::dropped_key && j == args.lengths[row] / 2) return;
    store(args.logits, args.logits_dtype, index, value);
  }

  // The preshuffled path stores its last chunks without a mask.
  KVGATE_TEAM void store_overhang(int64_t row, int length, int segment_end) const {
    if (job.fault != Fault::logits_overhang || !job.args.preshuffled) return;
    team::each(smaller(segment_end - length, most_overhang),
               [&](int i) { store_logit(row, length + i, -INFINITY); });
  }
};

}  // namespace KVGATE_FAULTS
