// The loop of the delta rule and of Mamba-2. A task keeps a few rows of one head's state in FP32,
// and takes them through all of a request's tokens.
#pragma once

#include "common/recurrent/step.hpp"
#include "kvgate/kernel.hpp"

namespace kvgate::kernels::recurrent {

inline constexpr int most_columns = 256;

// Who shares a task: each lane has every `count`-th column of its `rows` rows.
struct OneLane {
  static constexpr int count = 1;
  static constexpr int rows = 32;
  static KVGATE_PORTABLE int lane() { return 0; }
  static KVGATE_PORTABLE float sum(float value) { return value; }
};

#ifdef __CUDACC__
struct WarpLanes {
  static constexpr int count = 32;
  static constexpr int rows = 4;
  static __device__ int lane() { return threadIdx.x % count; }
  static __device__ float sum(float value) {
    for (int step = count / 2; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
  }
};
#define KVGATE_TASK __device__ __forceinline__
#else
#define KVGATE_TASK KVGATE_PORTABLE
#endif

struct MatrixStep : Step {
  int heads = 0;
  int rows = 0;
  int columns = 0;
  int group = 1;  // Heads that share a key and a query.
  TokenRows key, query, value;

  template <class Lanes>
  KVGATE_PORTABLE int64_t tasks() const {
    return int64_t{batch} * heads * divide_up(rows, Lanes::rows);
  }
  int64_t work() const { return int64_t{batch} * most_tokens * heads * rows * columns * 8; }

  void require_columns() const {
    if (columns > most_columns) throw Unsupported("a row of the state has over 256 values");
  }
};

// A lane's columns of one row.
template <class Lanes>
struct Columns {
  float at[most_columns / Lanes::count];

  // Calls body(i, column) for each that exists.
  template <class Body>
  static KVGATE_TASK void each(int columns, const Body& body) {
    if constexpr (Lanes::count == 1) {
      for (int i = 0; i < columns; ++i) body(i, i);
    } else {
      for (int i = 0; i < most_columns / Lanes::count; ++i) {
        const int column = Lanes::lane() + i * Lanes::count;
        if (column < columns) body(i, column);
      }
    }
  }

  // Over all lanes.
  KVGATE_TASK float dot(const Columns& other, int columns) const {
    float sum = 0.0f;
    each(columns, [&](int i, int) { sum += at[i] * other.at[i]; });
    return Lanes::sum(sum);
  }
};

// `Rule` is a MatrixStep with the operator's formulas.
template <class Lanes, class Rule>
KVGATE_TASK void advance_rows(const Rule& rule, int64_t task) {
  using Row = Columns<Lanes>;
  const int tiles = static_cast<int>(divide_up(rule.rows, Lanes::rows));
  const int first_row = static_cast<int>(task % tiles) * Lanes::rows;
  const int head = static_cast<int>(task / tiles % rule.heads);
  const int number = static_cast<int>(task / tiles / rule.heads);
  const int columns = rule.columns;
  const Pool pool = rule.pool;
  const Request request = rule.request(number);
  const int source = rule.slot(number, rule.last_accepted(number));
  if (request.tokens == 0 || rule.is_padding(source)) return;

  Row state[Lanes::rows];
  for (int r = 0; r < Lanes::rows; ++r) {
    if (first_row + r >= rule.rows) continue;
    const int64_t row = rule.slot_offset(source) + pool.within_slot(head, first_row + r, 0);
    Row::each(columns, [&](int i, int column) {
      state[r].at[i] = load(pool.data, pool.dtype, row + column * pool.column_stride);
    });
  }

  for (int t = 0; t < request.tokens; ++t) {
    // What all rows share.
    const Token token = request.token(t);
    Row decay, key, query;
    const float first_decay = rule.decay(token, head, 0);
    Row::each(columns, [&](int i, int column) {
      decay.at[i] = rule.decays_by_column() ? rule.decay(token, head, column) : first_decay;
      key.at[i] = rule.key.get(token, head / rule.group, column);
      query.at[i] = rule.query.get(token, head / rule.group, column);
    });
    if constexpr (Rule::is_delta_rule) {
      const float key_factor = rule.norm_factor(key.dot(key, columns));
      const float query_factor = rule.scale * rule.norm_factor(query.dot(query, columns));
      Row::each(columns, [&](int i, int) {
        key.at[i] *= key_factor;
        query.at[i] *= query_factor;
      });
    }
    const float strength = rule.strength(token, head);
    const bool drafts = rule.accepted != nullptr;
    const int target = drafts ? rule.slot(number, t) : source;
    const bool keeps = (drafts || t + 1 == request.tokens) && !rule.is_padding(target);

    // Decay, update, output and store.
    for (int r = 0; r < Lanes::rows; ++r) {
      if (first_row + r >= rule.rows) continue;
      Row& s = state[r];
      Row::each(columns, [&](int i, int) { s.at[i] *= decay.at[i]; });
      float update = rule.value.get(token, head, first_row + r);
      if constexpr (Rule::is_delta_rule) update -= s.dot(key, columns);
      update *= strength;
      Row::each(columns, [&](int i, int) { s.at[i] += update * key.at[i]; });
      const float sum = s.dot(query, columns);
      if (Lanes::lane() == 0)
        rule.out.set(token, head, first_row + r, rule.output(token, head, first_row + r, sum));
      if (!keeps) continue;
      const int64_t row = rule.slot_offset(target) + pool.within_slot(head, first_row + r, 0);
      Row::each(columns, [&](int i, int column) {
        store(pool.data, pool.dtype, row + column * pool.column_stride, s.at[i]);
      });
    }
  }
}

}  // namespace kvgate::kernels::recurrent
