// A step of the delta rule or of Mamba-2, as the tuned kernel takes it.
#pragma once

#include "common/recurrent/delta_rule.hpp"
#include "common/recurrent/ssm.hpp"
#include "split/divisor.hpp"

namespace kvgate::kernels::recurrent::tuned {

inline constexpr int kWarps = 4;
inline constexpr int kThreads = 32 * kWarps;

// A thread keeps this much of a state.
inline constexpr int kOwnRows = 4;
inline constexpr int kOwnColumns = 8;

// One warp fetches the values of all a block's rows.
inline constexpr int kMostBlockRows = 32 * kOwnRows;

enum class Rule { head_decay, channel_decay, ssm };

// What turns a token's inputs into its decay and the strength of its update.
struct Gates {
  Rule rule;
  TokenRows step;          // `a` of the delta rule, or `dt`.
  const float* step_bias;  // `dt_bias`.
  const float* rate;       // `a_log`, or `a` of Mamba-2.
  TokenRows beta = {};     // `b` of the delta rule.
  float beta_scale = 1;
  float lower_bound = 0;
  float query_scale = 1;
  const float* skip = nullptr;  // `d` of Mamba-2,
  TokenRows output = {};        // and its `z`, if it has one.
};

struct Params {
  // These throw Unsupported, with the reason.
  explicit Params(const DeltaRule& args);
  explicit Params(const Ssm& args);

  int64_t blocks() const { return int64_t{step.batch} * step.heads * tiles.value(); }
  KVGATE_PORTABLE int row_lanes() const { return 1 << row_lanes_log2; }
  KVGATE_PORTABLE int block_rows() const { return kThreads * kOwnRows >> row_lanes_log2; }
  KVGATE_PORTABLE bool half_tokens() const { return step.out.dtype == KVGATE_F16; }
  bool transposed() const { return step.pool.column_stride != 1; }

  MatrixStep step;
  Gates gates;
  int line_stride;     // Between rows of a state, or if it is transposed between columns.
  int row_lanes_log2;  // Of the lanes that share a row.
  Divisor tiles;       // Blocks that share a head.
  Divisor heads;
  Divisor group;

 private:
  Params(const MatrixStep& step, const Gates& gates);
};

}  // namespace kvgate::kernels::recurrent::tuned
