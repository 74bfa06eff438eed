// conv_update: its arguments, and the loop over one channel of one request.
#pragma once

#include "common/recurrent/read_step.hpp"

namespace kvgate::kernels::recurrent {

struct Convolution : Step {
  static constexpr const char* op = "conv_update";
  static constexpr const char* own_features = "bias,no_activation,spare_rows";
  static constexpr int most_width = 8;

  TokenRows x;
  const void* weights = nullptr;
  const void* bias = nullptr;
  int channels = 0;
  int width = 0;
  bool silu = true;

  explicit Convolution(const Call& call) : silu(!call.uses("no_activation")) {
    StepReader reader(call);
    x = reader.tokens("x", "channels");
    weights = reader.tensor("weight", reader.dtype, {"channels", "width"}).data();
    bias = reader.optional<void>("bias", "bias", reader.dtype, {"channels"});
    pool = reader.windows();
    out = reader.tokens("out", "channels");
    reader.finish(*this);
    channels = reader.size("channels");
    width = reader.size("width");
    if (width < 2 || width > most_width) throw Unsupported("the width must be 2 to 8");
    const int needed = width - 1 + (call.uses("drafts") ? most_tokens - 1 : 0);
    if (reader.size("rows") < needed) {
      throw Refusal("state_cache", "expected at least " + std::to_string(needed) +
                                       " rows in a slot, got " +
                                       std::to_string(reader.size("rows")));
    }
  }

  KVGATE_PORTABLE int64_t tasks() const { return int64_t{batch} * channels; }
  int64_t work() const { return tasks() * most_tokens * width * 8; }
  KVGATE_PORTABLE float product(float weight, float input) const { return weight * input; }
};

// `Rule` is a Convolution.
template <class Rule>
KVGATE_PORTABLE void convolve_channel(const Rule& rule, int64_t task) {
  const int channel = static_cast<int>(task % rule.channels);
  const int number = static_cast<int>(task / rule.channels);
  const Request request = rule.request(number);
  const int slot = rule.slot(number, 0);
  if (request.tokens == 0 || rule.is_padding(slot)) return;
  const Pool& pool = rule.pool;
  const auto place = [&](int row) {
    return rule.slot_offset(slot) + pool.within_slot(0, row, channel);
  };

  // The remembered inputs, and then the new ones.
  const int remembered = rule.width - 1;
  float history[Convolution::most_width - 1];
  for (int i = 0; i < remembered; ++i)
    history[i] = load(pool.data, pool.dtype, place(rule.last_accepted(number) + i));
  const auto input = [&](int i) {
    return i < remembered ? history[i] : rule.x.get(request.token(i - remembered), channel);
  };

  for (int t = 0; t < request.tokens; ++t) {
    float sum = rule.bias == nullptr ? 0.0f : load(rule.bias, rule.x.dtype, channel);
    for (int i = 0; i < rule.width; ++i) {
      const float weight = load(rule.weights, rule.x.dtype, int64_t{channel} * rule.width + i);
      sum += rule.product(weight, input(t + i));
    }
    rule.out.set(request.token(t), channel, 0, rule.silu ? sum * sigmoid(sum) : sum);
  }

  const int dropped = rule.accepted != nullptr ? 1 : request.tokens;
  for (int i = dropped; i < remembered + request.tokens; ++i)
    store(pool.data, pool.dtype, place(i - dropped), input(i));
}

}  // namespace kvgate::kernels::recurrent
