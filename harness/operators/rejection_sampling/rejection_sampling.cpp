// Speculative decoding's verdict on a chain of drafts. Its random numbers are inputs.
#include <algorithm>
#include <array>
#include <cmath>

#include "harness/cases/lengths.hpp"
#include "harness/operators/rejection_sampling/expectation.hpp"
#include "harness/operators/sampling/score_rows.hpp"
#include "harness/tensors/poison.hpp"
#include "references/sampling.hpp"

namespace kvgate::harness {
namespace {

constexpr double last_uniform = 1 - 0x1p-24;

Description describe_rejection_sampling() {
  using enum TensorRole;
  return {.name = "rejection_sampling",
          .axes = {batch_axis(),
                   integer_axis(AxisRole::size, "drafts", "3", {1, 32}, "tokens of each request"),
                   vocabulary_axis(),
                   choice_axis(AxisRole::option, "proposal", {"probs", "one_hot"},
                               "whether drafts come with their probabilities"),
                   row_views_axis(),
                   choice_axis(AxisRole::data, "data", {"normal", "masked", "same", "disjoint"},
                               "how the draft's probabilities differ from the target's"),
                   choice_axis(AxisRole::data, "uniforms", {"random", "edges"},
                               "edges: 0, just below 1, and beside the ratio that decides")},
          .tensors = {{input, "draft_tokens", "batch drafts"},
                      {input, "draft_probs", "batch drafts vocab"},
                      {input, "target_probs", "batch drafts+1 vocab"},
                      {parameter, "accept_uniforms", "batch drafts"},
                      {parameter, "draw_uniforms", "batch"},
                      {output, "out", "batch drafts+1"}},
          .features = {{"one_hot_drafts", {{"proposal", "one_hot"}}},
                       {"strided_rows", {{"views", "gapped"}}}},
          .bound = Bound::exact};
}

struct Distributions {
  std::vector<double> target, draft;
};

Distributions draw_distributions(const std::string& pattern, const RandomStream& row, Index size) {
  auto target = draw_logits(pattern == "masked" ? pattern : "normal", row, size);
  auto draft = target;
  const RandomStream noise = row[2];
  for (Index token = 0; pattern != "same" && token < size; ++token) {
    draft[token] += 0.5 * noise.normal(token);
    if (pattern == "disjoint") (token % 2 == 0 ? target : draft)[token] = -HUGE_VAL;
  }
  // The draft model does not know of the mask.
  if (pattern == "masked") draft[noise.below(size, -1)] = 4;
  return {as_probabilities(target, row), as_probabilities(draft, row)};
}

// As a generator gives them: a multiple of 2^-24.
float as_uniform(double value) {
  return static_cast<float>(std::min(std::floor(value * 0x1p24) * 0x1p-24, last_uniform));
}

void fill_request(const Case& c, const Problem& problem, Index request) {
  const auto floats = [&](const char* name, Index i) {
    return problem.data<float>(problem.tensor(name), {request, i});
  };
  const RandomStream stream = RandomStream(c.integer("seed"), "chain")[request];
  const bool edges = !c.is_default("uniforms");
  const bool one_hot = !c.is_default("proposal");
  const Index drafts = c.integer("drafts");
  for (Index i = 0; i <= drafts; ++i) {
    const auto [p, q] = draw_distributions(c.text("data"), stream[i], c.integer("vocab"));
    write_scores(p, floats("target_probs", i));
    if (i == drafts) break;
    if (!one_hot) write_scores(q, floats("draft_probs", i));
    const RandomStream dice = stream[-1 - i];
    const Index token = ref::draw_token(q, dice.uniform(0))->exact;
    *problem.data<std::int32_t>(problem.tensor("draft_tokens"), {request, i}) =
        static_cast<std::int32_t>(token);
    const double ratio = p[token] / (one_hot ? 1 : q[token]);
    const std::array aimed{0.0, 0.0, ratio * (1 - 0x1p-16), ratio * (1 + 0x1p-16), last_uniform};
    *floats("accept_uniforms", i) =
        as_uniform(edges ? aimed.at(dice.below(std::ssize(aimed), 1)) : dice.uniform(1));
  }
  const double edge = request % 3 == 1 ? 0 : last_uniform;
  *problem.data<float>(problem.tensor("draw_uniforms"), {request}) =
      as_uniform(edges ? edge : stream.uniform(drafts + 1));
}

class RejectionSampling final : public Operator {
 public:
  RejectionSampling() : Operator(describe_rejection_sampling()) {}

  std::string why_invalid(const Case&) const override { return ""; }

  std::vector<std::vector<Pairs>> edges(const Case& c) const override {
    const auto small = std::to_string(std::min<Index>(c.integer("vocab"), 4097));
    return {{{{"vocab", "2"}}},
            {{{"batch", "16"},
              {"drafts", "1"},
              {"vocab", small},
              {"data", "masked"},
              {"uniforms", "edges"}}}};
  }

  Problem lay_out(const Case& c, const Conventions&) const override {
    const Index batch = c.integer("batch");
    const Index drafts = c.integer("drafts");
    const bool one_hot = !c.is_default("proposal");
    Problem problem{.op = name()};
    problem.add("draft_tokens", Role::data, KVGATE_I32, {batch, drafts});
    if (one_hot) problem.features.insert("one_hot_drafts");
    if (!one_hot) add_score_rows(problem, c, "draft_probs", Role::data, {batch, drafts});
    add_score_rows(problem, c, "target_probs", Role::data, {batch, drafts + 1});
    problem.add("accept_uniforms", Role::parameter, KVGATE_F32, {batch, drafts});
    problem.add("draw_uniforms", Role::parameter, KVGATE_F32, {batch});
    problem.add("out", Role::output, KVGATE_I32, {batch, drafts + 1});
    // The row that is drawn from.
    problem.work.bytes = 4 * c.real("batch") * c.real("vocab");
    return problem;
  }

  void fill(const Case& c, const Problem& problem) const override {
    for (const Tensor& tensor : problem.tensors) {
      (tensor.dtype == KVGATE_I32 ? Poison::for_indices(unused_of(c), 1)
                                  : Poison::for_input(unused_of(c), Format::fp32))
          .fill(problem, tensor);
    }
    const Index batch = c.integer("batch");
#pragma omp parallel for if (problem.tensor("target_probs").elements() > least_threaded_work)
    for (Index request = 0; request < batch; ++request) fill_request(c, problem, request);
  }

  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration&,
                                      double /*max_flops*/) const override {
    return expect_sampled(problem);
  }
};

const bool rejection_sampling_added = Operators::add(std::make_unique<RejectionSampling>());

}  // namespace
}  // namespace kvgate::harness
