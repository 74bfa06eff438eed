// paged_mqa_logits: each task is one segment of one row.
#include "common/logits.hpp"

#include "common/check_tables.hpp"
#include "cpu/kernel.hpp"
#include "cpu/tile.hpp"

namespace kvgate::kernels::cpu {
namespace {

constexpr int segment_keys = 2048;  // Enough to repay decoding q.

// Decodes the keys of a range into a tile, and returns their scales.
PerKey gather(const LogitsArgs& args, int64_t row, KeyRange keys, Tile& tile) {
  const int32_t* pages = args.pages(static_cast<int>(row / args.q_tokens));
  PerKey scales{};
  for (int j = keys.begin; j < keys.end; ++j) {
    const uint8_t* page = args.page(pages[j / args.page_size]);
    const int token = j % args.page_size;
    decode_row(args.dim, [&](int d) { return args.key_run(page, token, d); }, tile[j - keys.begin]);
    scales[j - keys.begin] = args.key_scale(page, token);
  }
  return scales;
}

KVGATE_VECTORISED void score_segment(const LogitsArgs& args, int64_t row, int begin) {
  const int end = std::min(args.lengths[row], begin + segment_keys);
  if (begin >= end) return;
  Tile q(args.heads, args.dim);
  Tile k(tile_keys, args.dim);
  for (int head = 0; head < args.heads; ++head) {
    decode_row(args.dim, [&](int d) { return args.query_run(row, head, d); }, q[head]);
  }

  for (int first = begin; first < end; first += tile_keys) {
    const int count = std::min(tile_keys, end - first);
    const PerKey scales = gather(args, row, {first, first + count}, k);
    PerKey dots{};
    PerKey sums{};
    for (int head = 0; head < args.heads; ++head) {
      dot_keys(q[head], k, count, dots);
      const float weight = args.weights[row * args.heads + head];
      for (int i = 0; i < tile_keys; ++i) sums[i] += weight * std::max(dots[i], 0.0f);
    }
    for (int i = 0; i < count; ++i) {
      store(args.logits, args.logits_dtype, row * args.logits_stride + first + i,
            sums[i] * scales[i]);
    }
  }
}

struct Logits {
  Needs query(const Call& call) {
    read_logits(call);
    return {};
  }

  void plan(const Call& call) { check_tables(call, read_logits(call)); }

  void run(const Call& call) {
    const LogitsArgs args = read_logits(call);
    launch(call, args.device, [args] {
      const int64_t segments = divide_up(args.max_len, segment_keys);
      const int64_t work = args.rows() * args.max_len * args.heads * args.dim;
      parallel_for(args.rows() * segments, work, [&](int64_t task) {
        score_segment(args, task / segments, static_cast<int>(task % segments) * segment_keys);
      });
    });
  }
};

const bool added = add<Logits>("paged_mqa_logits", features::paged_mqa_logits,
                               "arithmetic=fp32,determinism=batch_invariant");

}  // namespace
}  // namespace kvgate::kernels::cpu
