// Top-k, top-p and min-p: which tokens of a row may still be drawn.
#include <algorithm>
#include <array>

#include "harness/cases/lengths.hpp"
#include "harness/operators/sampling/score_rows.hpp"
#include "harness/operators/token_filter/expectation.hpp"
#include "harness/tensors/poison.hpp"

namespace kvgate::harness {
namespace {

Description describe_token_filter() {
  using enum TensorRole;
  return {
      .name = "token_filter",
      .axes = {batch_axis(), vocabulary_axis(),
               choice_axis(AxisRole::option, "filter", {"top_k", "top_p", "min_p", "k_p", "all"},
                           "one of them, top-k with top-p, or all three"),
               choice_axis(AxisRole::option, "scores", {"logits", "probs"}, "what a row holds"),
               row_views_axis(),
               choice_axis(AxisRole::data, "data",
                           {"normal", "ties", "flat", "equal", "peaked", "masked"},
                           "how the scores are spread")},
      .tensors = {{input, "scores", "batch vocab"},
                  {parameter, "top_k", "batch", "top_k"},
                  {parameter, "top_p", "batch", "top_p"},
                  {parameter, "min_p", "batch", "min_p"},
                  {output, "out", "batch vocab", "", "", {"ties", "top_p_mass"}}},
      .features = {{"top_k", {{"filter", "top_k"}}},
                   {"top_p", {{"filter", "top_p"}}},
                   {"min_p", {{"filter", "min_p"}}},
                   {"probabilities", {{"scores", "probs"}}},
                   {"strided_rows", {{"views", "gapped"}}}},
      .keys = {"ties", "top_p_mass"}};
}

// Usual values and the ends of the range in turn. The lists' lengths share no factor.
void fill_settings(const Problem& problem, Index row, Index turn, Index vocabulary) {
  const std::array<Index, 8> ks{50, 1, vocabulary, 20, 257, 2, vocabulary - 1, 5000};
  constexpr std::array ps{0.9F, 0.5F, 0.95F, 1.0F, 1e-6F, 0.99F, 0.1F};
  constexpr std::array mins{0.05F, 0.001F, 0.0F, 0.3F, 1.0F};
  const auto set = [&]<class Number>(const char* name, Number value) {
    if (problem.uses(name)) *problem.data<Number>(problem.tensor(name), {row}) = value;
  };
  set("top_k", static_cast<std::int32_t>(std::min(ks.at(turn % ks.size()), vocabulary)));
  set("top_p", ps.at(turn % ps.size()));
  set("min_p", mins.at(turn % mins.size()));
}

class TokenFilter final : public Operator {
 public:
  TokenFilter() : Operator(describe_token_filter()) {}

  std::string why_invalid(const Case&) const override { return ""; }

  std::vector<std::vector<Pairs>> edges(const Case& c) const override {
    const auto small = std::to_string(std::min<Index>(c.integer("vocab"), 4097));
    return {{{{"vocab", "2"}}},
            {{{"batch", "8"}, {"vocab", small}, {"data", "ties"}}},
            {{{"batch", "8"}, {"vocab", small}, {"data", "masked"}}}};
  }

  Problem lay_out(const Case& c, const Conventions&) const override {
    const Index batch = c.integer("batch");
    Problem problem{.op = name()};
    add_score_rows(problem, c, "scores", Role::data, {batch});
    const std::string& filter = c.text("filter");
    for (const std::string setting : {"top_k", "top_p", "min_p"}) {
      if (filter != setting && filter != "all" && (filter != "k_p" || setting == "min_p")) continue;
      problem.add(setting, Role::parameter, setting == "top_k" ? KVGATE_I32 : KVGATE_F32, {batch});
      problem.features.insert(setting);
    }
    add_score_rows(problem, c, "out", Role::output, {batch});
    if (!c.is_default("scores")) problem.features.insert("probabilities");
    problem.work.bytes = 8 * c.real("batch") * c.real("vocab");
    return problem;
  }

  void fill(const Case& c, const Problem& problem) const override {
    const Tensor& scores = problem.tensor("scores");
    Poison::for_input(unused_of(c), Format::fp32).fill(problem, scores);
    poison_outputs(problem, unused_of(c));
    const Index seed = c.integer("seed");
    const RandomStream all(seed, "scores");
    for (Index row = 0; row < scores.shape[0]; ++row) {
      const auto logits = draw_logits(c.text("data"), all[row], scores.shape[1]);
      write_scores(c.is_default("scores") ? logits : as_probabilities(logits, all[row]),
                   problem.data<float>(scores, {row}));
      fill_settings(problem, row, row + seed % 1024, scores.shape[1]);
    }
  }

  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration& declaration,
                                      double /*max_flops*/) const override {
    return expect_filtered(problem, declaration);
  }
};

const bool token_filter_added = Operators::add(std::make_unique<TokenFilter>());

}  // namespace
}  // namespace kvgate::harness
