#include "harness/operators/recurrent/step.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "harness/cases/lengths.hpp"
#include "harness/core/error.hpp"

namespace kvgate::harness {
namespace {

constexpr Index most_step_tokens = 64;

std::vector<Index> token_counts(const std::string& text) {
  std::vector<Index> counts;
  for (const auto& part : split(text, ':')) counts.push_back(parse_integer(part).value_or(-1));
  if (counts.empty() || counts.front() < 1 || std::ranges::min(counts) < 0 ||
      std::ranges::max(counts) > most_step_tokens) {
    throw BadInput("expected 1 to {} tokens, as in 4 or 3:0:1; got '{}'", most_step_tokens, text);
  }
  return counts;
}

kvgate_dtype float_dtype(const std::string& name) {
  return name == "fp32" ? KVGATE_F32 : name == "fp16" ? KVGATE_F16 : KVGATE_BF16;
}

template <class Item>
void append_all(std::vector<Item>& to, const std::vector<Item>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

}  // namespace

Description describe_recurrent(Description own, const std::string& state_dims) {
  own.axes.insert(
      own.axes.begin(),
      {batch_axis(),
       {AxisRole::tokens, "tokens", "1", "new tokens per request; 3:0:1 packs unequal counts",
        [](const std::string& text) {
          return fmt::format("{}", fmt::join(token_counts(text), ":"));
        }}});
  append_all(
      own.axes,
      {choice_axis(AxisRole::format, "dtype", {"bf16", "fp16"}, "format of the tokens' tensors"),
       choice_axis(AxisRole::option, "drafts", {"off", "on"},
                   "a speculative step, which starts from the last accepted token"),
       choice_axis(AxisRole::data, "holes", {"off", "negative", "zero"},
                   "padded requests, with the slot -1 or 0"),
       choice_axis(AxisRole::layout, "pool", {"dense", "padded", "transposed"},
                   "how states lie in the pool"),
       choice_axis(AxisRole::layout, "views", {"contiguous", "fused", "gapped"},
                   "strides of the tokens' tensors"),
       choice_axis(AxisRole::schedule, "order", {"shuffled", "linear", "reversed", "huge"},
                   "of the slots in the pool; huge puts them around offsets 2^31 and 2^32")
           .spread_by("huge"),
       integer_axis(AxisRole::harness, "steps", "auto", {1, 1000000}, "of the check `sequence`",
                    {"auto"})});
  append_all(own.tensors, {{TensorRole::state, "state_cache", "slots " + state_dims},
                           {TensorRole::index, "slots", "batch", "", "state_cache"},
                           {TensorRole::metadata, "accepted", "batch", "drafts"},
                           {TensorRole::metadata, "q_indptr", "batch+1", "ragged_q"}});
  append_all(own.features, {{"fp16", {{"dtype", "fp16"}}},
                            {"multi_token", {{"tokens", "2"}}},
                            {"ragged_q", {{"batch", "2"}, {"tokens", "2:1"}}},
                            {"drafts", {{"tokens", "2"}, {"drafts", "on"}}},
                            {"negative_padding", {{"batch", "2"}, {"holes", "negative"}}},
                            {"zero_padding", {{"batch", "2"}, {"holes", "zero"}}},
                            {"strided_state", {{"pool", "padded"}}},
                            {"transposed_state", {{"pool", "transposed"}}},
                            {"fused_inputs", {{"views", "fused"}}},
                            {"strided_tokens", {{"views", "gapped"}}}});
  own.keys.emplace_back("null_slot");
  return own;
}

void describe_state_formats(Description& description) {
  description.axes.push_back(
      choice_axis(AxisRole::format, "state", {"fp32", "bf16", "fp16"}, "format of the state"));
  append_all(description.features,
             {{"state_bf16", {{"state", "bf16"}}}, {"state_fp16", {{"state", "fp16"}}}});
  description.keys.emplace_back("carry");
}

RecurrentStep::RecurrentStep(const Case& c)
    : tokens(c.integer("batch")),
      ragged(!parse_integer(c.text("tokens"))),
      drafts(c.text("drafts") == "on"),
      dtype(float_dtype(c.text("dtype"))),
      state_dtype(c.has("state") ? float_dtype(c.text("state")) : dtype) {
  const auto counts = token_counts(c.text("tokens"));
  for (std::size_t i = 0; i < tokens.size(); ++i) tokens[i] = counts[i % counts.size()];
  if (!c.is_default("holes")) padding = c.text("holes") == "zero" ? 0 : -1;
}

Index RecurrentStep::most_tokens() const { return std::ranges::max(tokens); }
Index RecurrentStep::all_tokens() const { return std::reduce(tokens.begin(), tokens.end()); }

void lay_out_step(Problem& problem, const RecurrentStep& step) {
  if (step.drafts) {
    problem.add("accepted", Role::metadata, KVGATE_I32, {step.batch()});
    problem.features.insert("drafts");
  }
  if (step.ragged) {
    problem.add("q_indptr", Role::metadata, KVGATE_I32, {step.batch() + 1});
    problem.scalars["max_q_tokens"] = step.most_tokens();
    problem.features.insert("ragged_q");
  }
  if (step.most_tokens() > 1) problem.features.insert("multi_token");
  if (step.dtype == KVGATE_F16) problem.features.insert("fp16");
  if (step.padding && step.batch() > 1)
    problem.features.insert(step.padding == 0 ? "zero_padding" : "negative_padding");
}

void fill_step(const Problem& problem, const RecurrentStep& step, Index seed) {
  if (step.ragged) {
    auto* starts = problem.data<std::int32_t>(problem.tensor("q_indptr"));
    starts[0] = 0;
    std::partial_sum(step.tokens.begin(), step.tokens.end(), starts + 1);
  }
  if (!step.drafts) return;
  // Every count in turn. At seed 0, the first request has had all its drafts accepted.
  auto* accepted = problem.data<std::int32_t>(problem.tensor("accepted"));
  const Index most = step.most_tokens();
  for (Index request = 0; request < step.batch(); ++request)
    accepted[request] = static_cast<std::int32_t>(most - (seed % most + request) % most);
}

}  // namespace kvgate::harness
