#include "harness/operators/described/wrapped.hpp"

#include <cmath>
#include "harness/operators/described/expectation.hpp"

namespace kvgate::harness {
namespace {

// The wrapped operator's tensor, as Contents walks it.
TensorDefinition plain_tensor(const Definition& definition, const std::string& name) {
  const TensorSpec& spec = *definition.description.tensor(name);
  TensorDefinition tensor{spec.role, name};
  for (const auto& word : split(spec.dims, ' ')) tensor.dims.emplace_back(word);
  return tensor;
}

class WrappedExpectation final : public Expectation {
 public:
  WrappedExpectation(const Definition& definition, const Reference& reference,
                     const Problem& problem, Declaration declaration, double max_flops)
      : definition_(definition), out_(plain_tensor(definition, "out")) {
    if (!definition.before.empty()) {
      q_ = reference.call(definition, problem, arguments(problem, "q"), KVGATE_BEFORE)
               .front()
               .answer.values;
      // The reference reads the new q in q's format, and a kernel may well keep more of it.
      declaration = declaration.with("q_scaling=rounded");
    }
    const Problem inner = unwrapped(problem);
    inner_ = definition.wrapped->expect(inner, declaration, max_flops);
    if (definition.after.empty()) return;
    unfinished_ = inner_->answer(inner, out_.name).value_or(Answer());
    finish(reference, problem);
  }

  Judgement judge(const Problem& before, const Problem& after) const override {
    if (definition_.after.empty()) return inner_->judge(unwrapped(before), after);
    Judgement judgement =
        judge_tensor(definition_, out_, expected_, {definition_, before}, {definition_, after});
    if (judgement.finding) return judgement;
    // The wrapped operator judges the other outputs, beside an `out` that it takes for right.
    const Problem rest = after.with_own_outputs();
    scatter(rest, out_, unfinished_.values);
    judgement.finding = inner_->judge(unwrapped(before), rest).finding;
    return judgement;
  }

  std::vector<std::uint64_t> digests(const Problem& after) const override {
    return inner_->digests(after);
  }

 private:
  // That tensor, to be changed, and then every input but the caches and their tables.
  std::vector<Array> arguments(const Problem& problem, const std::string& changed) const {
    const Contents contents(definition_, problem);
    std::vector<Array> arrays;
    for (const Tensor& tensor : problem.tensors) {
      const TensorSpec& spec = *definition_.description.tensor(tensor.name);
      const bool is_paged = spec.role == TensorRole::index || spec.dims.starts_with("pages ");
      if (tensor.name != changed && (is_paged || spec.role == TensorRole::output)) continue;
      const Array array{tensor.name,
                        tensor.dtype,
                        tensor.shape,
                        {contents.gather(plain_tensor(definition_, tensor.name))},
                        tensor.name == changed};
      arrays.insert(array.written ? arrays.begin() : arrays.end(), array);
    }
    return arrays;
  }

  void scatter(const Problem& problem, const TensorDefinition& spec,
               const std::vector<double>& values) const {
    const Tensor& tensor = problem.tensor(spec.name);
    Contents(definition_, problem).for_each(spec, [&](const Shape& at, std::byte* bytes) {
      store_element(tensor.dtype, values[flat_index(tensor.shape, at)], bytes);
    });
  }

  // As the wrapped operator is to see it.
  Problem unwrapped(Problem problem) const {
    problem.op = definition_.wrapped->name();
    // The tighter judgements of other patterns rest on their exact values.
    if (problem.pattern != "normal" || !definition_.after.empty()) problem.pattern.clear();
    if (q_.empty()) return problem;
    problem.buffers[problem.tensor("q").buffer].allocate();
    scatter(problem, plain_tensor(definition_, "q"), q_);
    return problem;
  }

  // The step's answer, and as its bound how far that moves when `out` goes to either end of its
  // own.
  void finish(const Reference& reference, const Problem& problem) {
    auto arrays = arguments(problem, out_.name);
    const auto& [values, bounds] = unfinished_;
    const auto step = [&](double side) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        arrays.front().answer.values[i] =
            values[i] + (std::isinf(bounds[i]) ? 0 : side * bounds[i]);
      }
      return reference.call(definition_, problem, arrays, KVGATE_AFTER).front();
    };
    expected_ = step(0);
    const auto low = step(-1).answer.values;
    const auto high = step(1).answer.values;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double value = expected_.answer.values[i];
      const double moved = std::max(std::abs(low[i] - value), std::abs(high[i] - value));
      expected_.answer.bounds[i] +=
          std::isinf(bounds[i]) ? bounds[i] : moved + last_place(expected_.dtype, value);
    }
  }

  const Definition& definition_;
  TensorDefinition out_;
  std::vector<double> q_;  // After the step before.
  std::unique_ptr<Expectation> inner_;
  Answer unfinished_;  // Of `out`, before the step after.
  Array expected_{};
};

}  // namespace

std::unique_ptr<Expectation> expect_wrapped(const Definition& definition,
                                            const Reference& reference, const Problem& problem,
                                            const Declaration& declaration, double max_flops) {
  return std::make_unique<WrappedExpectation>(definition, reference, problem, declaration,
                                              max_flops);
}

}  // namespace kvgate::harness
