// The formulas of ssm_update, and its arguments.
#pragma once

#include "common/recurrent/matrix.hpp"
#include "common/recurrent/read_step.hpp"

namespace kvgate::kernels::recurrent {

struct Ssm : MatrixStep {
  static constexpr const char* op = "ssm_update";
  static constexpr const char* own_features = "state_bf16,state_fp16,output_gate";
  static constexpr bool is_delta_rule = false;

  TokenRows dt, z;
  const float* a = nullptr;
  const float* d = nullptr;
  const float* dt_bias = nullptr;

  Ssm() = default;
  explicit Ssm(const Call& call) {
    StepReader reader(call);
    value = reader.tokens("x", "heads", "head dim");
    key = reader.tokens("b", "groups", "state size");
    query = reader.tokens("c", "groups", "state size");
    dt = reader.tokens("dt", "heads");
    if (call.uses("output_gate")) z = reader.tokens("z", "heads", "head dim");
    a = reader.parameter("a", {"heads"});
    d = reader.parameter("d", {"heads"});
    dt_bias = reader.parameter("dt_bias", {"heads"});
    pool = reader.matrices("head dim", "state size");
    out = reader.tokens("out", "heads", "head dim");
    reader.finish(*this);
    heads = reader.size("heads");
    rows = reader.size("head dim");
    columns = reader.size("state size");
    group = reader.group_size("b", "groups");
    require_columns();
  }

  KVGATE_PORTABLE bool decays_by_column() const { return false; }
  KVGATE_PORTABLE float strength(Token token, int head) const {
    return softplus(dt.get(token, head) + dt_bias[head]);
  }
  KVGATE_PORTABLE float decay(Token token, int head, int /*column*/) const {
    return expf(strength(token, head) * a[head]);
  }
  KVGATE_PORTABLE float output(Token token, int head, int row, float sum) const {
    const float ungated = sum + d[head] * value.get(token, head, row);
    if (z.data == nullptr) return ungated;
    const float gate = z.get(token, head, row);
    return ungated * gate * sigmoid(gate);
  }
};

}  // namespace kvgate::kernels::recurrent
