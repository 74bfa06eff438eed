// The main step of attention: a block takes one task, a partition of keys at a time.
#pragma once

#include "faults/attention/keys.hpp"
#include "faults/attention/merge.hpp"

namespace KVGATE_FAULTS {

inline constexpr int tile_keys = 8;  // Decoded at one time.

struct AttendShared {
  float q[tile_heads][largest_qk_dim];
  float rows[tile_keys][largest_qk_dim + (team::on_cuda ? 1 : 0)];  // Odd, to spread over banks.
  float sums[tile_heads][largest_v_dim];
  float weights[tile_heads][partition_keys];  // Dot products, then exp(score - max).
  TileKey keys[partition_keys];
  Mass masses[tile_heads];
  float keep[tile_heads];  // What the newest partition leaves of the earlier sums.
};

class Attender {
 public:
  KVGATE_TEAM Attender(const AttentionJob& job, AttendShared& shared, int64_t task)
      : job_(job),
        args_(job.args),
        shared_(shared),
        task_(job.schedule.task(job.args, task)),
        query_(find_query(job.args, task_.packed, task_.first_head)) {}

  KVGATE_TEAM void run() {
    if (skips_row(job_, query_)) return;
    start();
    const KeySpan span = find_span(job_, query_, task_.split);
    for (int first = span.loaded.begin; first < span.loaded.end; first += job_.step_keys) {
      const int count = round_up(smaller(job_.step_keys, span.loaded.end - first), tile_keys);
      team::each(count, [&](int i) { shared_.keys[i] = locate(job_, query_, span, first + i); });
      team::sync();
      for (int tile = 0; tile < count; tile += tile_keys) multiply_keys(tile);
      team::each(task_.heads, [&](int h) { weigh(h, first, count); });
      team::sync();
      rescale_sums(first > span.loaded.begin);
      for (int tile = 0; tile < count; tile += tile_keys) add_values(tile);
    }
    for (int h = 0; h < task_.heads; ++h) write(h);
  }

 private:
  KVGATE_TEAM int head(int h) const { return task_.first_head + h; }

  KVGATE_TEAM void start() {
    prefetch_page_ids(job_, query_);
    for (int h = 0; h < task_.heads; ++h) {
      decode_row(
          args_.qk_dim, [&](int) { return query_run(args_, query_, head(h)); }, shared_.q[h]);
      clear_row(args_.v_dim, shared_.sums[h]);
    }
    team::each(task_.heads, [&](int h) { shared_.masses[h] = Mass::none(); });
    team::sync();
  }

  KVGATE_TEAM void multiply_keys(int tile) {
    for (int i = 0; i < tile_keys; ++i) {
      const Key& key = shared_.keys[tile + i].key;
      if (!key.visible) continue;
      decode_slot(job_, k_cache_of(args_, key), key.k, task_.kv_head, args_.qk_dim,
                  shared_.rows[i]);
    }
    team::sync();
    // The rows of hidden keys are stale, and weigh() passes over their products.
    team::dots(shared_.q[0], largest_qk_dim, task_.heads, shared_.rows, args_.qk_dim,
               [&](int h, int i, float dot) { shared_.weights[h][tile + i] = dot; });
    team::sync();
  }

  KVGATE_TEAM void weigh(int h, int first, int count) {
    const float scale = score_scale(args_, task_.kv_head);
    const Mass before = shared_.masses[h];
    float* weights = shared_.weights[h];
    Mass added{before.max, 0.0f};
    // What stands for minus infinity is compared with the unscaled products.
    if (job_.fault == Fault::finite_first_maximum) added.max = fmaxf(added.max, -5e4f * scale);
    for (int i = 0; i < count; ++i) {
      if (!shared_.keys[i].key.visible) continue;
      weights[i] = cap_and_bias(args_, weights[i] * scale, head(h), query_.position - first - i);
      if (weights[i] > added.max) added.max = weights[i];
    }
    for (int tile = 0; tile < count; tile += tile_keys) {
      float sum = 0.0f;
      for (int i = tile; i < tile + tile_keys; ++i) {
        sum += weights[i] = shared_.keys[i].key.visible ? expf(weights[i] - added.max) : 0.0f;
      }
      added.sum += sum;
    }
    if (job_.fault == Fault::normalised_before_cast && job_.fp8_cache() && added.sum > 0) {
      for (int i = 0; i < count; ++i) {
        weights[i] = E4m3::decode(E4m3::encode(weights[i] / added.sum)) * added.sum;
      }
    }
    shared_.keep[h] = before.factor(added.max);
    shared_.masses[h] = {added.max, shared_.keep[h] * before.sum + added.sum};
  }

  KVGATE_TEAM void rescale_sums(bool has_earlier) {
    if (!has_earlier) return;
    for (int h = 0; h < task_.heads; ++h) {
      float* sums = shared_.sums[h];
      const float keep = shared_.keep[h];
      team::lanes(args_.v_dim, [=](int d) { sums[d] *= keep; });
    }
    // A barrier for the warps that own a head, which is all of them only in a full tile.
    constexpr int warp_lanes = 32;
    if (job_.fault == Fault::divergent_barrier && team::thread() / warp_lanes < task_.heads) {
      team::sync();
    }
  }

  KVGATE_TEAM void add_values(int tile) {
    for (int i = 0; i < tile_keys; ++i) {
      const TileKey& key = shared_.keys[tile + i];
      if (key.loaded) {
        decode_slot(job_, v_cache_of(args_, key.key), key.key.v, task_.kv_head, args_.v_dim,
                    shared_.rows[i]);
      } else {
        clear_row(args_.v_dim, shared_.rows[i]);
      }
    }
    team::sync();
    for (int h = 0; h < task_.heads; ++h) {
      float w[tile_keys];
      for (int i = 0; i < tile_keys; ++i) w[i] = shared_.weights[h][tile + i];
      float* sums = shared_.sums[h];
      const auto* v = shared_.rows;
      team::lanes(args_.v_dim, [=](int d) {
        sums[d] += (w[0] * v[0][d] + w[1] * v[1][d] + w[2] * v[2][d] + w[3] * v[3][d]) +
                   (w[4] * v[4][d] + w[5] * v[5][d] + w[6] * v[6][d] + w[7] * v[7][d]);
      });
      narrow(sums, tile);
    }
    team::sync();
  }

  // What an accumulator of less than FP32 keeps.
  KVGATE_TEAM void narrow(float* sums, int tile) const {
    if (job_.fault == Fault::fp16_accumulator && args_.out.dtype == KVGATE_F16) {
      team::each(args_.v_dim, [=](int d) { sums[d] = Fp16::decode(Fp16::encode(sums[d])); });
    }
    // An FP8 tensor core adds 32 keys at a time, and cuts the sum to 13 bits of mantissa.
    constexpr int mma_keys = 32;
    constexpr uint32_t kept_bits = ~0u << 10;
    if (job_.fault == Fault::short_accumulator && job_.fp8_queries() && tile % mma_keys == 0) {
      team::lanes(args_.v_dim, [=](int d) { sums[d] = from_bits(to_bits(sums[d]) & kept_bits); });
    }
  }

  KVGATE_TEAM void write(int h) const {
    Mass mass = shared_.masses[h];
    const float* sums = shared_.sums[h];
    if (job_.schedule.splits == 1) {
      write_out(job_, query_, head(h), mass, [=](int d) { return sums[d]; });
      write_lse(job_, query_, head(h), mass);
      return;
    }
    float factor = 1.0f;
    if (job_.fault == Fault::partial_lse_base_2 && args_.splits > 1 && mass.sum > 0) {
      // Forced splits stand for ranks, which hand over a normalised output and its LSE.
      factor = 1.0f / mass.sum;
      mass = {log2f(mass.sum) + mass.max / logf(2.0f), 1.0f};
    }
    const int64_t row = task_.packed * args_.heads + head(h);
    float* partial = job_.schedule.sums(args_, row, task_.split);
    team::lanes(args_.v_dim, [=](int d) { partial[d] = sums[d] * factor; });
    team::once([&] {
      job_.schedule.mass(args_, row, task_.split) = mass;
      if (job_.arrivals != nullptr) team::fetch_add(job_.arrivals[row], 1);
    });
  }

  const AttentionJob& job_;
  const AttentionArgs& args_;
  AttendShared& shared_;
  Task task_;
  Query query_;
};

struct Attend {
  using Shared = AttendShared;
  AttentionJob job;

  KVGATE_TEAM void operator()(Shared& shared, int64_t block) const {
    Attender(job, shared, job.work_list != nullptr ? job.work_list[block] : block).run();
  }
};

}  // namespace KVGATE_FAULTS
