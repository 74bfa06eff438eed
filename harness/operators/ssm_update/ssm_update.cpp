// Mamba-2's selective state update.
#include "harness/operators/recurrent/recurrent_operator.hpp"
#include "harness/tensors/elements.hpp"
#include "references/ssm.hpp"

namespace kvgate::harness {
namespace {

Description describe_ssm() {
  using enum TensorRole;
  Description description{
      .name = "ssm_update",
      .axes = {integer_axis(AxisRole::heads, "heads", "64", {1, 1024}, "of x and out"),
               integer_axis(AxisRole::size, "groups", "8", {1, 1024}, "heads of b and c"),
               integer_axis(AxisRole::size, "dim", "64", {8, 512, 8}, "of a head"),
               integer_axis(AxisRole::size, "state_size", "128", {8, 256, 8}, "of b and c"),
               choice_axis(AxisRole::option, "z", {"off", "on"}, "a SiLU gate on the output"),
               choice_axis(AxisRole::data, "data", {"normal", "slow", "extreme"},
                           "how fast the state forgets, and how far values range")},
      .tensors = {{input, "x", "batch tokens heads dim"},
                  {input, "b", "batch tokens groups state_size"},
                  {input, "c", "batch tokens groups state_size"},
                  {input, "dt", "batch tokens heads"},
                  {input, "z", "batch tokens heads dim", "output_gate"},
                  {parameter, "a", "heads"},
                  {parameter, "d", "heads"},
                  {parameter, "dt_bias", "heads"},
                  {output, "out", "batch tokens heads dim"}},
      .features = {{"output_gate", {{"z", "on"}}}}};
  describe_state_formats(description);
  return describe_recurrent(description, "heads dim state_size");
}

class SsmUpdate final : public RecurrentOperator {
 public:
  SsmUpdate() : RecurrentOperator(describe_ssm()) {}

  ref::Trajectory advance(const Problem& problem, const StateRequest& request, Index head,
                          std::span<const double> state,
                          const ref::StateArithmetic& arithmetic) const override {
    const Index group = head / (problem.tensor("x").shape[2] / problem.tensor("b").shape[2]);
    ref::Ssm layer{.a = head_parameter(problem, "a", head, 0),
                   .d = head_parameter(problem, "d", head, 0),
                   .dt_bias = head_parameter(problem, "dt_bias", head, 0)};
    for (Index token = 0; token < request.tokens; ++token) {
      const auto row = [&](const char* name, Index of) {
        return read_token(problem, name, request, token, of);
      };
      layer.tokens.push_back(
          {.x = row("x", head),
           .b = row("b", group),
           .c = row("c", group),
           .z = problem.uses("output_gate") ? row("z", head) : std::vector<double>(),
           .dt = row("dt", 0)[head]});
    }
    return ref::ssm(layer, state, arithmetic);
  }

 private:
  std::string why_sizes_conflict(const Case& c) const override {
    if (c.integer("heads") % c.integer("groups") == 0) return "";
    return fmt::format("groups={} does not divide heads={}", c.text("groups"), c.text("heads"));
  }

  Shape slot_shape(const Case& c, const RecurrentStep& /*step*/) const override {
    return {c.integer("heads"), c.integer("dim"), c.integer("state_size")};
  }

  std::vector<TokenTensor> token_tensors(const Case& c) const override {
    const Shape heads{c.integer("heads"), c.integer("dim")};
    const Shape groups{c.integer("groups"), c.integer("state_size")};
    std::vector<TokenTensor> all{
        {"x", heads, true}, {"b", groups, true}, {"c", groups, true}, {"dt", {heads[0]}}};
    if (!c.is_default("z")) all.push_back({"z", heads});
    all.push_back({"out", heads});
    return all;
  }

  void lay_out_own(const Case& c, const RecurrentStep& step, Problem& problem) const override {
    for (const char* name : {"a", "d", "dt_bias"})
      problem.add(name, Role::parameter, KVGATE_F32, {c.integer("heads")});
    if (!c.is_default("z")) problem.features.insert("output_gate");
    problem.work.flops = 5 * static_cast<double>(step.all_tokens()) * c.real("heads") *
                         c.real("dim") * c.real("state_size");
  }

  void draw(const Case& c, const RecurrentFiller& filler) const override {
    const bool slow = c.text("data") == "slow";
    const bool extreme = c.text("data") == "extreme";
    // Above 88.7, exp(dt) overflows FP32. A small x keeps the output within FP16 there.
    filler.tokens("dt", extreme ? uniform_between(-120, 200) : normal_with(0, 1));
    filler.tokens("x", normal_with(0, extreme ? 0x1p-8 : 1));
    filler.tokens("b", normal_with(0, 1));
    filler.tokens("c", normal_with(0, 1));
    if (!c.is_default("z")) filler.tokens("z", normal_with(0, extreme ? 8 : 1));
    filler.parameter("a", slow      ? uniform_between(-0.05, -0.005)
                          : extreme ? uniform_between(-0.1, -0.005)
                                    : uniform_between(-16, -1));
    filler.parameter("d", normal_with(1, 0.5));
    filler.parameter("dt_bias", slow ? uniform_between(-7, -4) : uniform_between(-6, -1));
    // Some rows are beyond FP16, unless the case has that format.
    const bool wide = extreme && c.is_default("dtype") && c.text("state") != "fp16";
    filler.states([wide](const RandomStream& row, Index i) {
      return (wide && row.below(4, -1) == 0 ? 0x1p18 : 0.25) * row.normal(i);
    });
  }
};

const bool ssm_added = Operators::add(std::make_unique<SsmUpdate>());

}  // namespace
}  // namespace kvgate::harness
