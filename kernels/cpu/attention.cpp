// The four attention operators: an online softmax over tiles of decoded keys, split along the keys
// and merged.
#include <array>
#include <vector>

#include "common/check_tables.hpp"
#include "common/read_attention.hpp"
#include "common/split.hpp"
#include "cpu/kernel.hpp"
#include "cpu/tile.hpp"

namespace kvgate::kernels::cpu {
namespace {

// The same on every machine, so that the results are too.
constexpr SplitPolicy policy{.tile_heads = 32, .enough_tasks = 32, .fewest_keys = 1024};

void finish_head(const AttentionArgs& args, const Query& query, int head, Mass mass,
                 const float* sums) {
  const Normaliser norm = normaliser(args, head, mass);
  for (int d = 0; d < args.v_dim; ++d) store_head(args.out, query, head, d, sums[d] * norm.factor);
  store_head(args.lse, query, head, 0, norm.lse);
}

// The running softmax of one task.
class Attender {
 public:
  Attender(const AttentionArgs& args, const Task& task)
      : args_(args),
        task_(task),
        query_(find_query(args, task.packed, task.first_head)),
        q_(task.heads, args.qk_dim),
        k_(tile_keys, args.qk_dim),
        v_(args.v_is_k ? 0 : tile_keys, args.v_dim),
        sums_(task.heads, args.v_dim),
        masses_(task.heads, Mass::none()) {
    for (int h = 0; h < task.heads; ++h) decode(query_run(args, query_, head(h)), q_[h]);
  }

  void attend(const Schedule& schedule) {
    const KeyRange keys = schedule.keys_of_split(query_.keys, task_.split);
    for (int next = keys.begin; next < keys.end;) {
      next = gather({next, keys.end});
      for (int h = 0; h < task_.heads; ++h) absorb(h);
    }
  }

  void write(const Schedule& schedule) const {
    for (int h = 0; h < task_.heads; ++h) {
      if (schedule.splits == 1) {
        finish_head(args_, query_, head(h), masses_[h], sums_[h]);
        continue;
      }
      const int64_t row = task_.packed * args_.heads + head(h);
      std::copy_n(sums_[h], args_.v_dim, schedule.sums(args_, row, task_.split));
      schedule.mass(args_, row, task_.split) = masses_[h];
    }
  }

 private:
  int head(int h) const { return task_.first_head + h; }

  void decode_slot(const Cache& cache, Slot slot, float* values) const {
    const auto run_at = [&](int d) { return cache_run(cache, slot, task_.kv_head, d); };
    decode_row(cache.dim, run_at, values);
  }

  // Fills the tile with visible keys only, since a hidden one may be NaN. Returns the next key.
  int gather(KeyRange keys) {
    int j = keys.begin;
    for (count_ = 0; j < keys.end && count_ < tile_keys; ++j) {
      const Key key = find_key(args_, query_, j);
      if (!key.visible) continue;
      decode_slot(k_cache_of(args_, key), key.k, k_[count_]);
      if (!args_.v_is_k) decode_slot(args_.v, key.v, v_[count_]);
      distances_[count_++] = query_.position - j;
    }
    return j;
  }

  void absorb(int h) {
    PerKey scores;
    dot_keys(q_[h], k_, count_, scores);
    const float scale = score_scale(args_, task_.kv_head);
    Mass tile{masses_[h].max, 0.0f};
    for (int i = 0; i < count_; ++i) {
      scores[i] = cap_and_bias(args_, scores[i] * scale, head(h), distances_[i]);
      tile.max = std::max(tile.max, scores[i]);
    }
    for (int i = 0; i < count_; ++i) tile.sum += scores[i] = expf(scores[i] - tile.max);
    const float keep = masses_[h].factor(tile.max);
    masses_[h] = {tile.max, keep * masses_[h].sum + tile.sum};
    add_weighted(scores, args_.v_is_k ? k_ : v_, count_, args_.v_dim, keep, sums_[h]);
  }

  const AttentionArgs& args_;
  Task task_;
  Query query_;
  Tile q_, k_, v_, sums_;
  std::vector<Mass> masses_;
  std::array<int, tile_keys> distances_{};
  int count_ = 0;
};

KVGATE_VECTORISED void attend(const AttentionArgs& args, const Schedule& schedule, int64_t index) {
  Attender attender(args, schedule.task(args, index));
  attender.attend(schedule);
  attender.write(schedule);
}

KVGATE_VECTORISED void merge(const AttentionArgs& args, const Schedule& schedule, int64_t row) {
  const Mass total = schedule.total_mass(args, row);
  std::vector<float> sums(args.v_dim);
  for (int split = 0; split < schedule.splits; ++split) {
    const float factor = schedule.mass(args, row, split).factor(total.max);
    const float* part = schedule.sums(args, row, split);
#pragma omp simd
    for (int d = 0; d < args.v_dim; ++d) sums[d] += factor * part[d];
  }
  const int head = static_cast<int>(row % args.heads);
  finish_head(args, find_query(args, row / args.heads, head), head, total, sums.data());
}

struct Attention {
  Needs query(const Call& call) {
    const AttentionArgs args = read_attention(call);
    return {make_schedule(args, policy, nullptr).workspace_bytes(args)};
  }

  void plan(const Call& call) { check_tables(call, read_attention(call)); }

  void run(const Call& call) {
    const AttentionArgs args = read_attention(call);
    const Schedule schedule = make_schedule(args, policy, call.workspace());
    launch(call, args.device, [args, schedule] {
      const int64_t rows = args.tokens * args.heads;
      parallel_for(schedule.tasks(args), rows * args.most_keys() * args.qk_dim,
                   [&](int64_t task) { attend(args, schedule, task); });
      if (schedule.splits == 1) return;
      parallel_for(rows, rows * schedule.splits * args.v_dim,
                   [&](int64_t row) { merge(args, schedule, row); });
    });
  }
};

constexpr const char* declaration = "arithmetic=fp32,determinism=rerun";
const bool added =
    add<Attention>("paged_attention", features::paged_attention, declaration) &&
    add<Attention>("mla_decode", features::mla_decode, declaration) &&
    add<Attention>("sparse_mla_decode", features::sparse_mla_decode, declaration) &&
    add<Attention>("block_sparse_attention", features::block_sparse_attention, declaration);

}  // namespace
}  // namespace kvgate::kernels::cpu
