#include "harness/operators/recurrent/recurrent_operator.hpp"

#include "harness/operators/recurrent/drift.hpp"
#include "harness/operators/recurrent/expectation.hpp"
#include "harness/operators/recurrent/state_pool.hpp"
#include "harness/tensors/poison.hpp"

namespace kvgate::harness {
namespace {

constexpr Index small_pool_bytes = Index{4} << 20;

}  // namespace

std::string RecurrentOperator::why_invalid(const Case& c) const {
  if (auto why = why_sizes_conflict(c); !why.empty()) return why;
  const RecurrentStep step(c);
  return StatePool(c, step, slot_shape(c, step)).why_invalid();
}

Problem RecurrentOperator::lay_out(const Case& c, const Conventions& conventions) const {
  const RecurrentStep step(c);
  Problem problem{.op = name()};
  lay_out_tokens(problem, c, step, token_tensors(c), conventions.declaration.integer("alignment"));
  lay_out_own(c, step, problem);
  StatePool(c, step, slot_shape(c, step)).lay_out(problem);
  lay_out_step(problem, step);
  return problem;
}

void RecurrentOperator::fill(const Case& c, const Problem& problem) const {
  const RecurrentStep step(c);
  poison_outputs(problem, unused_of(c));
  for (const Tensor& tensor : problem.tensors) {
    if (problem.buffer_of(tensor).role != Role::data) continue;
    Poison::for_input(unused_of(c), format_of(tensor.dtype)).fill(problem, tensor);
  }
  fill_step(problem, step, c.integer("seed"));
  StatePool(c, step, slot_shape(c, step)).deal_slots(problem);
  draw(c, RecurrentFiller(problem, c.integer("seed")));
}

std::unique_ptr<Expectation> RecurrentOperator::expect(const Problem& problem,
                                                       const Declaration& declaration,
                                                       double /*max_flops*/) const {
  return expect_recurrent(*this, problem, declaration);
}

std::unique_ptr<Drift> RecurrentOperator::follow_states() const { return follow_recurrent(*this); }

// Each kind of padding, a request with no tokens, drafts, and extreme gates.
std::vector<std::vector<Pairs>> RecurrentOperator::edges(const Case& c) const {
  const Index limit = std::max(small_pool_bytes, 4 * lay_out(c, {}).live_bytes());
  std::vector<std::vector<Pairs>> all;
  for (const Pairs& change :
       std::vector<Pairs>{{{"batch", "3"}, {"holes", "negative"}, {"unused", "plausible"}},
                          {{"batch", "3"}, {"holes", "zero"}, {"unused", "plausible"}},
                          {{"batch", "3"}, {"tokens", "1:0:2"}},
                          {{"batch", "2"}, {"tokens", "2"}, {"drafts", "on"}},
                          {{"data", "extreme"}}}) {
    const auto edge = c.changed(change);
    if (edge && lay_out(*edge, {}).live_bytes() <= limit) all.push_back({change});
  }
  return all;
}

}  // namespace kvgate::harness
