#include "harness/operators/norm_rope_append/expectation.hpp"

#include <cmath>

#include "harness/core/error.hpp"
#include "harness/operators/common/verdicts.hpp"
#include "harness/operators/kv_append/expectation.hpp"
#include "references/norm_rope.hpp"

namespace kvgate::harness {
namespace {

// One head of "q_out", "k_cache" or "v_cache". Its bounds allow for one more rounding to `last`.
Answer fused_row(const Problem& problem, const std::string& tensor, Index token, Index head,
                 Format steps, Format last) {
  const Shape& q = problem.tensor("q_out").shape;
  const Tensor& qkv = problem.tensor("qkv");
  if (tensor != "q_out") head += q[1];
  if (tensor == "v_cache") head += problem.tensor("k_cache").shape[2];
  std::vector<double> x(q[2]);
  ref::load_row(format_of(qkv.dtype), problem.data(qkv, {token, head * q[2]}), x);
  if (tensor == "v_cache") return {x, {}};

  const Index position = *problem.data<Index>(problem.tensor("positions"), {token});
  ref::NormRope how{.cos_sin = read_row(problem, problem.tensor("cos_sin"), {position}),
                    .neighbour_pairs = problem.uses("neighbour_pairs"),
                    .steps = steps};
  if (problem.uses("qk_norm")) {
    how.weight = read_row(problem, problem.tensor(tensor == "q_out" ? "q_weight" : "k_weight"), {});
    for (double& weight : how.weight) weight += problem.uses("unit_offset") ? 1 : 0;
    how.eps = problem.real("eps");
  }
  auto [values, bounds] = ref::norm_rope(x, how);
  for (std::size_t d = 0; d < values.size(); ++d) {
    if (bounds[d] > 0)
      bounds[d] +=
          ref::unit_roundoff(last) * (std::abs(values[d]) + bounds[d]) + ref::underflow_error(last);
  }
  return {std::move(values), std::move(bounds)};
}

class NormRopeExpectation final : public Expectation {
 public:
  NormRopeExpectation(const Problem& problem, Format steps)
      : steps_(steps),
        append_(expect_append(problem, [steps](const Problem& given, const std::string& cache,
                                               Index token, Index head) {
          // The append's own rounding is the last, unless a 16-bit K is then quantised.
          const bool quantised = element_bytes(given.tensor(cache).dtype) == 1;
          return fused_row(given, cache, token, head, steps, quantised ? steps : Format::fp32);
        })) {}

  Judgement judge(const Problem& before, const Problem& after) const override {
    if (Judgement caches = append_->judge(before, after); caches.finding) return caches;
    const Tensor& q = after.tensor("q_out");
    const Index heads = q.shape[1];
    const auto expected = [&](Index row) {
      return fused_row(after, q.name, row / heads, row % heads, steps_, format_of(q.dtype));
    };
    const auto got = [&](Index row) { return read_row(after, q, {row / heads, row % heads}); };
    std::vector<Worst> verdicts(q.shape[0] * heads);
#pragma omp parallel for if (q.elements() > least_threaded_work / 16)
    for (Index row = 0; row < std::ssize(verdicts); ++row) {
      const Answer answer = expected(row);
      verdicts[row] = worst_of(got(row), answer.values, answer.bounds);
    }
    const ErrorSummary rows = summarise(verdicts, [](const Worst& worst) { return worst.share; });
    if (rows.wrong == 0) return {rows.share};
    const Index token = rows.worst / heads;
    const Index head = rows.worst % heads;
    const Index d = verdicts[rows.worst].index;
    const Answer answer = expected(rows.worst);
    Finding finding =
        finding_of({.tensor = q.name,
                    .place = {{"token", token}, {"head", head}, {"dim", d}},
                    .got = got(rows.worst)[d],
                    .expected = answer.values[d],
                    .bound = answer.bounds[d],
                    .untouched = is_untouched(before, after, q.name, {token, head, d})});
    count_rows(finding, rows.wrong, std::ssize(verdicts));
    return {rows.share, std::move(finding)};
  }

  // Per token.
  std::vector<std::uint64_t> digests(const Problem& after) const override {
    auto hashes = append_->digests(after);
    const Tensor& q = after.tensor("q_out");
    for (Index token = 0; token < q.shape[0]; ++token) {
      for (Index head = 0; head < q.shape[1]; ++head)
        hashes[token] = digest(hashes[token], read_row(after, q, {token, head}));
    }
    return hashes;
  }

 private:
  Format steps_;
  std::unique_ptr<Expectation> append_;
};

}  // namespace

std::unique_ptr<Expectation> expect_norm_rope(const Problem& problem,
                                              const Declaration& declaration) {
  const Tensor& positions = problem.tensor("positions");
  const Index rows = problem.tensor("cos_sin").shape[0];
  for (const Index position : std::span(problem.data<Index>(positions), positions.shape[0])) {
    if (position < 0 || position >= rows)
      throw BadInput("positions: expected 0 to {}, got {}", rows - 1, position);
  }
  const bool fp32 = declaration.text("arithmetic") == "fp32";
  return std::make_unique<NormRopeExpectation>(
      problem, fp32 ? Format::fp32 : format_of(problem.tensor("qkv").dtype));
}

}  // namespace kvgate::harness
