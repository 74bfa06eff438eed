// Reads and validates what the calls of recurrent operators share.
#pragma once

#include "common/reader.hpp"
#include "common/recurrent/step.hpp"

namespace kvgate::kernels::recurrent {

inline std::string features_with(const char* own) {
  return std::string(
             "graph,validates,fp16,multi_token,ragged_q,drafts,negative_padding,zero_padding,"
             "strided_state,transposed_state,fused_inputs,strided_tokens,") +
         own;
}

class StepReader : public Reader {
 public:
  explicit StepReader(const Call& call)
      : Reader(call),
        dtype(call.uses("fp16") ? KVGATE_F16 : KVGATE_BF16),
        outer_(call.uses("ragged_q") ? Extent(1) : Extent("batch")) {}

  // One value for each of `size`, which get() takes as a head.
  TokenRows tokens(std::string_view name, const char* size) {
    return rows_of(tensor(name, dtype, {outer_, "tokens", size}));
  }
  TokenRows tokens(std::string_view name, const char* heads, const char* size) {
    return rows_of(tensor(name, dtype, {outer_, "tokens", heads, size}));
  }
  const float* parameter(std::string_view name, std::initializer_list<Extent> shape) {
    return tensor(name, KVGATE_F32, shape).data<const float>();
  }

  // A pool of matrices, whose speculative steps have a slot for each token.
  Pool matrices(const char* rows, const char* columns) {
    const kvgate_dtype format = call().uses("state_bf16")   ? KVGATE_BF16
                                : call().uses("state_fp16") ? KVGATE_F16
                                                            : KVGATE_F32;
    by_token_ = call().uses("drafts");
    return pool_of(tensor("state_cache", format, {"slots", "heads", rows, columns}));
  }
  Pool windows() { return pool_of(tensor("state_cache", dtype, {"slots", "rows", "channels"})); }

  // After all of the operator's own tensors.
  void finish(Step& step) {
    const bool ragged = call().uses("ragged_q");
    const char* most = ragged ? "most tokens" : "tokens";
    if (ragged) vote("max_q_tokens", most, integer("max_q_tokens", 1));
    const Tensor slots = by_token_ ? tensor("slots", KVGATE_I32, {"batch", most})
                                   : tensor("slots", KVGATE_I32, {"batch"});
    step.slots = slots.data<const int32_t>();
    step.accepted = optional<int32_t>("drafts", "accepted", KVGATE_I32, {"batch"});
    step.q_indptr = optional<int32_t>("ragged_q", "q_indptr", KVGATE_I32, {Extent("batch", 1)});
    step.device = Reader::finish();
    step.batch = size("batch");
    step.most_tokens = size(most);
    step.slots_each = by_token_ ? step.most_tokens : 1;
  }

  // How many of `heads` share each of `shared`, which is a size of `argument`.
  int group_size(std::string_view argument, const char* shared) const {
    if (size(shared) > 0 && size("heads") % size(shared) == 0) return size("heads") / size(shared);
    throw Refusal(argument, "expected its heads to divide " + std::to_string(size("heads")) +
                                ", got " + std::to_string(size(shared)));
  }

  const kvgate_dtype dtype;

 private:
  static TokenRows rows_of(const Tensor& tensor) {
    return {tensor.data(), tensor.dtype(), tensor.stride(0), tensor.stride(1), tensor.stride(2)};
  }
  static Pool pool_of(const Tensor& tensor) {
    return {tensor.data(),    tensor.dtype(),    tensor.shape(0),  tensor.stride(0),
            tensor.stride(1), tensor.stride(-2), tensor.stride(-1)};
  }

  Extent outer_;
  bool by_token_ = false;
};

// What only plan can validate, from the host's copies.
inline void check_slots(const Call& call, Step step) {
  const auto on_host = [&](std::string_view name) {
    const auto tensor = call.find(name);
    return tensor ? tensor->host_data<int32_t>() : nullptr;
  };
  const auto require = [](std::string_view name, int64_t value, int64_t least, int64_t most) {
    if (value >= least && value <= most) return;
    throw Refusal(name, "expected " + std::to_string(least) + " to " + std::to_string(most) +
                            ", got " + std::to_string(value));
  };
  step.slots = on_host("slots");
  step.accepted = on_host("accepted");
  step.q_indptr = on_host("q_indptr");
  const int64_t room = call.tensor("out").shape(1);
  for (int number = 0; number < step.batch; ++number) {
    if (step.q_indptr != nullptr) {
      const int64_t first = step.q_indptr[number];
      require("q_indptr", first, 0, room);
      require("q_indptr", step.q_indptr[number + 1], first,
              smaller(first + step.most_tokens, room));
    }
    if (step.accepted != nullptr) require("accepted", step.accepted[number], 1, step.most_tokens);
    for (int entry = 0; entry < step.slots_each; ++entry)
      require("slots", step.slot(number, entry), -1, step.pool.slots - 1);
  }
}

}  // namespace kvgate::kernels::recurrent
