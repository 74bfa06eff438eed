// The short causal convolution before a recurrent layer. Its state is its last inputs.
#include <array>

#include "harness/operators/recurrent/recurrent_operator.hpp"
#include "harness/tensors/elements.hpp"
#include "references/convolution.hpp"

namespace kvgate::harness {
namespace {

Description describe_conv() {
  using enum TensorRole;
  return describe_recurrent(
      {.name = "conv_update",
       .axes = {integer_axis(AxisRole::size, "channels", "8192", {1, Index{1} << 20}, "of a token"),
                integer_axis(AxisRole::size, "width", "4", {2, 8}, "weights of a channel"),
                integer_axis(AxisRole::size, "spare", "0", {0, 64},
                             "rows of a slot that the step does not use"),
                choice_axis(AxisRole::option, "bias", {"off", "on"}, "one for each channel"),
                choice_axis(AxisRole::option, "activation", {"silu", "none"}, "of the sum"),
                choice_axis(AxisRole::data, "data", {"normal", "extreme"}, "how far values range")},
       .tensors = {{input, "x", "batch tokens channels"},
                   {input, "weight", "channels width"},
                   {parameter, "bias", "channels", "bias"},
                   {output, "out", "batch tokens channels"}},
       .features = {{"bias", {{"bias", "on"}}},
                    {"no_activation", {{"activation", "none"}}},
                    {"spare_rows", {{"spare", "2"}}}},
       .keys = {"products"}},
      "rows channels");
}

// Sums on both sides of 88.7, where exp overflows FP32, and inputs below FP16's normal range.
double extreme_input(const RandomStream& row, Index i) {
  constexpr std::array scales{1.0, 0.0, 0x1p-16, 200.0};
  return scales.at(row.below(std::ssize(scales), -1 - i)) * row.normal(i);
}

class ConvUpdate final : public RecurrentOperator {
 public:
  ConvUpdate() : RecurrentOperator(describe_conv()) {}

  ref::Trajectory advance(const Problem& problem, const StateRequest& request, Index /*head*/,
                          std::span<const double> state,
                          const ref::StateArithmetic& arithmetic) const override {
    const Tensor& weight = problem.tensor("weight");
    ref::Convolution layer{.weights = std::vector<double>(weight.elements()),
                           .silu = !problem.uses("no_activation")};
    ref::load_row(format_of(weight.dtype), problem.data(weight), layer.weights);
    if (problem.uses("bias")) layer.bias = read_row(problem, problem.tensor("bias"), {});
    for (Index token = 0; token < request.tokens; ++token)
      layer.tokens.push_back(read_token(problem, "x", request, token, 0));
    const Index channels = weight.shape[0];
    return ref::convolution(
        layer, state.subspan((request.accepted - 1) * channels, (weight.shape[1] - 1) * channels),
        arithmetic);
  }

 private:
  Shape slot_shape(const Case& c, const RecurrentStep& step) const override {
    const Index drafts = step.drafts ? step.most_tokens() - 1 : 0;
    return {c.integer("width") - 1 + drafts + c.integer("spare"), c.integer("channels")};
  }

  std::vector<TokenTensor> token_tensors(const Case& c) const override {
    return {{"x", {c.integer("channels")}, true}, {"out", {c.integer("channels")}}};
  }

  void lay_out_own(const Case& c, const RecurrentStep& step, Problem& problem) const override {
    const Index channels = c.integer("channels");
    const Tensor& weight =
        problem.add("weight", Role::data, step.dtype, {channels, c.integer("width")});
    problem.work.bytes += static_cast<double>(weight.span());
    problem.work.flops = 2 * static_cast<double>(step.all_tokens() * weight.elements());
    if (!c.is_default("bias")) {
      problem.add("bias", Role::parameter, step.dtype, {channels});
      problem.features.insert("bias");
    }
    if (!c.is_default("activation")) problem.features.insert("no_activation");
    if (!c.is_default("spare")) problem.features.insert("spare_rows");
  }

  void draw(const Case& c, const RecurrentFiller& filler) const override {
    const DrawElement input = c.is_default("data") ? normal_with(0, 1) : extreme_input;
    filler.tokens("x", input);
    filler.states(input, c.integer("width") - 1);
    filler.parameter("weight", normal_with(0, 0.5));
    if (!c.is_default("bias")) filler.parameter("bias", normal_with(0, 0.5));
  }
};

const bool conv_added = Operators::add(std::make_unique<ConvUpdate>());

}  // namespace
}  // namespace kvgate::harness
