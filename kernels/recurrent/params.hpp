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

// A launch has at most so many heads, and so many requests.
inline constexpr int kMostGridSide = 65535;

enum class Rule { head_decay, channel_decay, ssm };

// A tensor of the tokens, with strides in bytes that are short enough for quick addresses.
struct Rows {
  char* data = nullptr;
  int outer_stride = 0;
  int token_stride = 0;
  int head_stride = 0;
};

// What turns a token's inputs into its decay and the strength of its update.
struct Gates {
  Rule rule;
  float beta_scale = 1;
  float lower_bound = 0;
  float query_scale = 1;
  Rows step;                    // `a` of the delta rule, or `dt`.
  const float* step_bias;       // `dt_bias`.
  const float* rate;            // `a_log`, or `a` of Mamba-2.
  Rows beta = {};               // `b` of the delta rule.
  const float* skip = nullptr;  // `d` of Mamba-2,
  Rows output = {};             // and its `z`, if it has one.
};

// A block waits for each 64 bytes of these that it has not read yet, so they lie close together.
struct Params {
  // These throw Unsupported, with the reason.
  explicit Params(const DeltaRule& args);
  explicit Params(const Ssm& args);

  KVGATE_PORTABLE int row_lanes() const { return 1 << row_lanes_log2; }
  KVGATE_PORTABLE int block_rows() const { return kThreads * kOwnRows >> row_lanes_log2; }
  KVGATE_PORTABLE bool half_tokens() const { return step.out.dtype == KVGATE_F16; }
  bool transposed() const { return step.pool.column_stride != 1; }

  int first_request = 0;  // Of a launch.
  int heads;
  Step step;
  int rows;
  int columns;
  int line_bytes;      // Between rows of a state, or if it is transposed between columns.
  int row_lanes_log2;  // Of the lanes that share a row.
  Divisor group;
  Rows key, query, value, out;
  Gates gates;

 private:
  Params(const MatrixStep& step, const Gates& gates);
};

}  // namespace kvgate::kernels::recurrent::tuned
