// The gated delta rule: GDN, with a decay for each head, and KDA, with one for each key channel.
#include <array>
#include <cmath>

#include "harness/operators/recurrent/recurrent_operator.hpp"
#include "harness/tensors/elements.hpp"
#include "references/delta_rule.hpp"

namespace kvgate::harness {
namespace {

Description describe_delta_rule() {
  using enum TensorRole;
  Description description{
      .name = "delta_rule_decode",
      .axes = {integer_axis(AxisRole::heads, "heads", "32", {1, 1024}, "value heads"),
               integer_axis(AxisRole::size, "key_heads", "16", {1, 1024}, "heads of q and k"),
               integer_axis(AxisRole::size, "key_dim", "128", {8, 256, 8}, "of q and k"),
               integer_axis(AxisRole::size, "value_dim", "128", {8, 512, 8}, "of v and out"),
               choice_axis(AxisRole::option, "decay", {"head", "channel"},
                           "one for each head (GDN), or for each key channel (KDA)"),
               real_axis(AxisRole::option, "lower_bound", "none", -64, -0.001,
                         "of the logarithm of the decay", {"none"}),
               choice_axis(AxisRole::option, "beta_scale", {"1", "2"}, "factor on sigmoid(b)"),
               choice_axis(AxisRole::data, "data", {"normal", "slow", "extreme"},
                           "how fast the state forgets, and how far values range")},
      .tensors = {{input, "q", "batch tokens key_heads key_dim"},
                  {input, "k", "batch tokens key_heads key_dim"},
                  {input, "v", "batch tokens heads value_dim"},
                  {input, "a", "batch tokens heads"},
                  {input, "b", "batch tokens heads"},
                  {parameter, "a_log", "heads"},
                  {parameter, "dt_bias", "heads"},
                  {output, "out", "batch tokens heads value_dim"}},
      .features = {{"channel_decay", {{"decay", "channel"}}},
                   {"lower_bound", {{"lower_bound", "-5"}}},
                   {"beta_scale", {{"beta_scale", "2"}}}}};
  describe_state_formats(description);
  return describe_recurrent(description, "heads value_dim key_dim");
}

// Rows of zeros, rows so small that the norm's epsilon counts, and rows whose squares overflow
// FP16.
double extreme_key(const RandomStream& row, Index i) {
  constexpr std::array scales{1.0, 1.0, 0.0, 0x1p-13, 128.0};
  return scales.at(row.below(std::ssize(scales), -1)) * row.normal(i);
}

class DeltaRuleDecode final : public RecurrentOperator {
 public:
  DeltaRuleDecode() : RecurrentOperator(describe_delta_rule()) {}

  ref::Trajectory advance(const Problem& problem, const StateRequest& request, Index head,
                          std::span<const double> state,
                          const ref::StateArithmetic& arithmetic) const override {
    const bool by_channel = problem.uses("channel_decay");
    const Index key_head = head / (problem.tensor("v").shape[2] / problem.tensor("k").shape[2]);
    ref::DeltaRule rule{.a_log = head_parameter(problem, "a_log", head, 0),
                        .dt_bias = by_channel
                                       ? read_row(problem, problem.tensor("dt_bias"), {head})
                                       : std::vector{head_parameter(problem, "dt_bias", head, 0)},
                        .beta_scale = problem.uses("beta_scale") ? problem.real("beta_scale") : 1,
                        .scale = problem.real("scale")};
    if (problem.uses("lower_bound")) rule.lower_bound = problem.real("lower_bound");
    for (Index token = 0; token < request.tokens; ++token) {
      const auto row = [&](const char* name, Index of) {
        return read_token(problem, name, request, token, of);
      };
      rule.tokens.push_back({.q = row("q", key_head),
                             .k = row("k", key_head),
                             .v = row("v", head),
                             .a = by_channel ? row("a", head) : std::vector{row("a", 0)[head]},
                             .b = row("b", 0)[head]});
    }
    return ref::delta_rule(rule, state, arithmetic);
  }

 private:
  static Shape gate_shape(const Case& c) {
    if (c.is_default("decay")) return {c.integer("heads")};
    return {c.integer("heads"), c.integer("key_dim")};
  }

  std::string why_sizes_conflict(const Case& c) const override {
    if (c.integer("heads") % c.integer("key_heads") == 0) return "";
    return fmt::format("key_heads={} does not divide heads={}", c.text("key_heads"),
                       c.text("heads"));
  }

  Shape slot_shape(const Case& c, const RecurrentStep& /*step*/) const override {
    return {c.integer("heads"), c.integer("value_dim"), c.integer("key_dim")};
  }

  std::vector<TokenTensor> token_tensors(const Case& c) const override {
    const Shape keys{c.integer("key_heads"), c.integer("key_dim")};
    const Shape values{c.integer("heads"), c.integer("value_dim")};
    return {{"q", keys, true},    {"k", keys, true},           {"v", values, true},
            {"a", gate_shape(c)}, {"b", {c.integer("heads")}}, {"out", values}};
  }

  void lay_out_own(const Case& c, const RecurrentStep& step, Problem& problem) const override {
    problem.add("a_log", Role::parameter, KVGATE_F32, {c.integer("heads")});
    problem.add("dt_bias", Role::parameter, KVGATE_F32, gate_shape(c));
    problem.scalars["scale"] = 1 / std::sqrt(c.real("key_dim"));
    if (!c.is_default("decay")) problem.features.insert("channel_decay");
    for (const char* option : {"lower_bound", "beta_scale"}) {
      if (c.is_default(option)) continue;
      problem.scalars[option] = c.real(option);
      problem.features.insert(option);
    }
    problem.work.flops = 7 * static_cast<double>(step.all_tokens()) * c.real("heads") *
                         c.real("value_dim") * c.real("key_dim");
  }

  void draw(const Case& c, const RecurrentFiller& filler) const override {
    const bool slow = c.text("data") == "slow";
    const bool extreme = c.text("data") == "extreme";
    const DrawElement key = extreme ? extreme_key : normal_with(0, 1);
    filler.tokens("q", key);
    filler.tokens("k", key);
    filler.tokens("v", normal_with(0, 1));
    // Above 88.7, exp(a) overflows FP32. A small rate keeps the decay visible there.
    filler.tokens("a", extreme ? uniform_between(-120, 200) : normal_with(0, 1));
    filler.tokens("b", extreme ? normal_with(0, 40) : normal_with(slow ? -4 : 0, 1.5));
    const bool bounded = !c.is_default("lower_bound");
    filler.parameter("a_log", extreme           ? uniform_between(-7, 1)
                              : slow || bounded ? uniform_between(-0.25, 0.75)
                                                : uniform_between(0, 2.75));
    filler.parameter("dt_bias", slow ? uniform_between(-15, -10) : uniform_between(-6, 0));
    // Some rows are beyond FP16, unless the case has that format.
    const bool wide = extreme && c.is_default("dtype") && c.text("state") != "fp16";
    filler.states([wide](const RandomStream& row, Index i) {
      return (wide && row.below(4, -1) == 0 ? 0x1p18 : 0.25) * row.normal(i);
    });
  }
};

const bool delta_rule_added = Operators::add(std::make_unique<DeltaRuleDecode>());

}  // namespace
}  // namespace kvgate::harness
