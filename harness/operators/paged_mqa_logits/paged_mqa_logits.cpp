// The indexer of sparse attention: one logit per query token and key, from a paged FP8 cache.
#include "harness/cases/lengths.hpp"
#include "harness/operators/attention/queries.hpp"
#include "harness/operators/common/cache_data.hpp"
#include "harness/operators/common/logits_rows.hpp"
#include "harness/operators/common/page_table.hpp"
#include "harness/operators/common/pool_layout.hpp"
#include "harness/operators/paged_mqa_logits/expectation.hpp"
#include "harness/operators/splits/paged_splits.hpp"

namespace kvgate::harness {
namespace {

Description describe_paged_mqa_logits() {
  using enum TensorRole;
  Description description{
      .name = "paged_mqa_logits",
      .axes = {batch_axis(), len_axis(), tokens_axis(false), heads_axis("64"), dim_axis(16),
               page_axis("64"), kv_axis(CacheKind::indexer),
               cache_axis({"nhd", "padded", "layers", "preshuffled"}),
               choice_axis(AxisRole::layout, "views", {"contiguous", "gapped"},
                           "whether rows of logits have gaps")
                   .spread_by("gapped"),
               table_axis({"dense", "strided"}), order_axis(), prefix_axis(), capacity_axis(),
               choice_axis(AxisRole::data, "data", {"normal", "exact"},
                           "exact is small integers, which nothing rounds"),
               choice_axis(AxisRole::format, "out", {"fp32", "bf16"}, "format of the logits")},
      .tensors = {{input, "q", "batch tokens heads dim"},
                  {input, "weights", "batch tokens heads"},
                  {output, "logits", "batch*tokens capacity"}},
      .features = {{"multi_token", {{"tokens", "2"}}},
                   {"bf16_logits", {{"out", "bf16"}}},
                   {"strided_logits", {{"views", "gapped"}}}},
      .keys = {"logits_tail", "overhang", "row_alignment", "arithmetic", "scores"}};
  describe_pools(description, CacheKind::indexer, input);
  describe_table(description, "kv_cache", "batch tokens");
  return description;
}

Index token_bytes(const Case& c, const Paging& paging) {
  return pool_of(c, CacheKind::indexer, paging).page_bytes() / paging.page_size;
}

Work work_of(const Case& c, const Problem& problem, const Paging& paging) {
  const Tensor& q = problem.tensor("q");
  double logits = 0;
  for (const Index length : paging.lengths) {
    const auto rows = static_cast<double>(std::min(q.shape[1], length));
    logits += rows * (static_cast<double>(length) - (rows - 1) / 2);
  }
  const double keys = paging.unique_tokens([&](Index request) { return paging.lengths[request]; });
  return {keys * static_cast<double>(token_bytes(c, paging)) +
              static_cast<double>(q.span() + problem.tensor("weights").span()) +
              logits * static_cast<double>(element_bytes(problem.tensor("logits").dtype)),
          2 * logits * static_cast<double>(q.shape[2] * q.shape[3]), true};
}

void fill_q_and_weights(const Problem& problem, const Distribution& distribution, Index seed) {
  const Tensor& q = problem.tensor("q");
  const Tensor& weights = problem.tensor("weights");
  const Values values(distribution, format_of(q.dtype), q_quantiser);
  const RandomStream q_stream(seed, "q");
  const RandomStream weight_stream(seed, "weights");
#pragma omp parallel for if (q.elements() > least_threaded_work)
  for (Index row = 0; row < q.shape[0] * q.shape[1]; ++row) {
    const Index request = row / q.shape[1];
    const Index token = row % q.shape[1];
    for (Index head = 0; head < q.shape[2]; ++head) {
      values.write({q_stream[request][token][head]}, 0, q.shape[3],
                   problem.data(q, {request, token, head}));
      // Models fold q's scale into the weights.
      const RandomStream own = weight_stream[request][token][head];
      *problem.data<float>(weights, {request, token, head}) = static_cast<float>(
          distribution.exact() ? static_cast<double>(own.below(5) - 2) : own.normal() / 300);
    }
  }
}

class PagedMqaLogits final : public SplitOperator {
 public:
  PagedMqaLogits() : SplitOperator(describe_paged_mqa_logits()) {}

  std::string why_invalid(const Case& c) const override {
    const Paging paging(c);
    if (auto why = why_layout_invalid(c, CacheKind::indexer); !why.empty()) return why;
    const auto rows = static_cast<double>(paging.batch() * c.integer("tokens"));
    const Index row_bytes = 4 * paging.longest + c.integer("heads") * c.integer("dim");
    if (auto why = why_too_large("q and the logits", rows * row_bytes); !why.empty()) return why;
    return paging.why_invalid(token_bytes(c, paging));
  }

  Problem lay_out(const Case& c, const Conventions& conventions) const override {
    const Declaration& declared = conventions.declaration;
    const Paging paging(c);
    const Index tokens = c.integer("tokens");
    const Shape heads{paging.batch(), tokens, c.integer("heads")};
    const Index dim = c.integer("dim");
    Problem problem{.op = name(), .pattern = c.text("data")};
    problem.add("q", Role::data, kv_dtype(c.text("kv")), {heads[0], heads[1], heads[2], dim});
    lay_out_pools(problem, pool_of(c, CacheKind::indexer, paging), paging, {declared});
    problem.add("weights", Role::data, KVGATE_F32, heads);
    lay_out_table(problem, paging, tokens);
    lay_out_logits(problem, {.role = Role::output,
                             .dtype = c.is_default("out") ? KVGATE_F32 : KVGATE_BF16,
                             .rows = paging.batch() * tokens,
                             .columns = std::max<Index>(paging.longest, 1),
                             .overhang = declared.integer("overhang"),
                             .alignment = declared.integer("row_alignment"),
                             .gapped = !c.is_default("views"),
                             .huge = paging.order == "huge"});
    if (tokens > 1) problem.features.insert("multi_token");
    if (!c.is_default("out")) problem.features.insert("bf16_logits");
    if (!c.is_default("views")) problem.features.insert("strided_logits");
    problem.work = work_of(c, problem, paging);
    return problem;
  }

  void fill(const Case& c, const Problem& problem) const override {
    const Paging paging(c);
    const Distribution distribution{c.text("data") == "exact" ? Draw::integers : Draw::normal};
    const PageMap map = map_pages(problem, "kv_cache", paging);
    const CacheData cache(problem, "kv_cache", paging.origin(), {distribution});
    fill_pools(problem, {{cache}, [](Index, Index) { return true; }, unused_of(c)}, paging, map);
    fill_table(problem, paging, map, unused_of(c));
    fill_q_and_weights(problem, distribution, paging.seed);
    poison_outputs(problem, unused_of(c));
  }

  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration& declaration,
                                      double max_flops) const override {
    return expect_logits(problem, declaration, max_flops);
  }
};

const bool registered = Operators::add(std::make_unique<PagedMqaLogits>());

}  // namespace
}  // namespace kvgate::harness
