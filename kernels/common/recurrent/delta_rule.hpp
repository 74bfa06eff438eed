// The formulas of delta_rule_decode, and its arguments.
#pragma once

#include "common/recurrent/matrix.hpp"
#include "common/recurrent/read_step.hpp"

namespace kvgate::kernels::recurrent {

struct DeltaRule : MatrixStep {
  static constexpr const char* op = "delta_rule_decode";
  static constexpr const char* own_features =
      "state_bf16,state_fp16,channel_decay,lower_bound,beta_scale";
  static constexpr bool is_delta_rule = true;

  TokenRows a, b;
  const float* a_log = nullptr;
  const float* dt_bias = nullptr;
  bool channel_decay = false;
  float lower_bound = 0.0f;  // Zero if there is none.
  float beta_scale = 1.0f;
  float scale = 1.0f;

  DeltaRule() = default;
  explicit DeltaRule(const Call& call) : channel_decay(call.uses("channel_decay")) {
    StepReader reader(call);
    query = reader.tokens("q", "key heads", "key dim");
    key = reader.tokens("k", "key heads", "key dim");
    value = reader.tokens("v", "heads", "value dim");
    a = channel_decay ? reader.tokens("a", "heads", "key dim") : reader.tokens("a", "heads");
    b = reader.tokens("b", "heads");
    a_log = reader.parameter("a_log", {"heads"});
    dt_bias = channel_decay ? reader.parameter("dt_bias", {"heads", "key dim"})
                            : reader.parameter("dt_bias", {"heads"});
    pool = reader.matrices("value dim", "key dim");
    out = reader.tokens("out", "heads", "value dim");
    reader.finish(*this);
    heads = reader.size("heads");
    rows = reader.size("value dim");
    columns = reader.size("key dim");
    group = reader.group_size("k", "key heads");
    require_columns();
    lower_bound = static_cast<float>(call.real("lower_bound", 0.0));
    beta_scale = static_cast<float>(call.real("beta_scale", 1.0));
    scale = static_cast<float>(call.real("scale"));
  }

  KVGATE_PORTABLE bool decays_by_column() const { return channel_decay; }
  KVGATE_PORTABLE float gate_input(Token token, int head, int column) const {
    return a.get(token, head, column) + dt_bias[channel_decay ? head * columns + column : head];
  }
  KVGATE_PORTABLE float decay_of(int head, float x) const {
    const float rate = expf(a_log[head]);
    return expf(lower_bound < 0.0f ? lower_bound * sigmoid(rate * x) : -rate * softplus(x));
  }
  KVGATE_PORTABLE float decay(Token token, int head, int column) const {
    return decay_of(head, gate_input(token, head, column));
  }
  KVGATE_PORTABLE float norm_factor(float squares) const { return 1.0f / sqrtf(squares + 1e-6f); }
  KVGATE_PORTABLE float strength(Token token, int head) const {
    return beta_scale * sigmoid(b.get(token, head));
  }
  KVGATE_PORTABLE float output(Token /*token*/, int /*head*/, int /*row*/, float sum) const {
    return sum;
  }
};

}  // namespace kvgate::kernels::recurrent
