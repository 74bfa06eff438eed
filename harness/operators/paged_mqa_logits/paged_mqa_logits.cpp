// The indexer of sparse attention: one logit per query token and key, from a paged cache.
#include <numeric>

#include "harness/cases/lengths.hpp"
#include "harness/operators/attention/queries.hpp"
#include "harness/operators/common/cache_data.hpp"
#include "harness/operators/common/logits_rows.hpp"
#include "harness/operators/common/page_table.hpp"
#include "harness/operators/common/pool_layout.hpp"
#include "harness/operators/paged_mqa_logits/expectation.hpp"
#include "harness/operators/paged_mqa_logits/inputs.hpp"
#include "harness/operators/splits/paged_splits.hpp"

namespace kvgate::harness {
namespace {

constexpr Index most_ragged_rows = Index{1} << 20;

Description describe_paged_mqa_logits() {
  using enum TensorRole;
  Description description{
      .name = "paged_mqa_logits",
      .axes = {batch_axis(), len_axis(), tokens_axis(true), heads_axis("64"), dim_axis(16),
               page_axis("64"), kv_axis(CacheKind::indexer), cache_axis_of({CacheKind::indexer}),
               choice_axis(AxisRole::layout, "views", {"contiguous", "gapped"},
                           "whether rows of logits have gaps")
                   .spread_by("gapped"),
               table_axis({"dense", "strided"}), order_axis(), prefix_axis(), capacity_axis(),
               choice_axis(AxisRole::data, "data", {"normal", "exact", "codes"},
                           "exact is small integers, which nothing rounds; codes has every code"),
               choice_axis(AxisRole::format, "out", {"fp32", "bf16"}, "format of the logits")},
      .tensors = {{input, "q", "batch tokens heads dim"},
                  {input, "weights", "batch tokens heads"},
                  {input, "q_scale", "batch tokens heads groups", "kv_mxfp4"},
                  {metadata, "request_ids", "batch", "ragged_q"},
                  {output, "logits", "batch*tokens capacity"}},
      .features = {{"multi_token", {{"tokens", "2"}}},
                   {"ragged_q", {{"tokens", "2:1:5"}}},
                   {"bf16_logits", {{"out", "bf16"}}},
                   {"strided_logits", {{"views", "gapped"}}}},
      .keys = {"logits_tail", "overhang", "row_alignment", "arithmetic", "scores"}};
  describe_pools(description, CacheKind::indexer, input);
  describe_table(description, "kv_cache", "batch tokens");
  return description;
}

Index token_bytes(const Case& c, const Paging& paging) {
  return pool_of(c, CacheKind::indexer, paging).token_bytes;
}

// The batch as the kernel gets it. If it is ragged, each token is a row of the table.
struct TableRows {
  explicit TableRows(const Case& c) : paging(c), ragged(!parse_integer(c.text("tokens"))) {
    if (!ragged) tokens = c.integer("tokens");
    const auto counts = request_tokens(c);
    const auto lengths = std::exchange(paging.lengths, {});
    for (Index request = 0; request < std::ssize(counts); ++request) {
      for (Index token = 0; token < counts[request]; token += tokens) {
        requests.push_back(request);
        first_tokens.push_back(token);
        paging.lengths.push_back(
            std::max<Index>(lengths[request] - (counts[request] - token - tokens), 0));
      }
    }
  }

  Paging paging;
  bool ragged;
  Index tokens = 1;  // Of a row.
  std::vector<Index> requests;
  std::vector<Index> first_tokens;
};

Work work_of(const Case& c, const Problem& problem, const TableRows& rows) {
  const Paging paging(c);
  double logits = 0;
  for (const Index length : rows.paging.lengths) {
    const auto tokens = static_cast<double>(std::min(rows.tokens, length));
    logits += tokens * (static_cast<double>(length) - (tokens - 1) / 2);
  }
  const auto tokens = request_tokens(c);
  const double keys = paging.unique_tokens(
      [&](Index request) { return tokens[request] > 0 ? paging.lengths[request] : 0; });
  return {keys * static_cast<double>(token_bytes(c, paging)) +
              static_cast<double>(problem.tensor("q").span() + problem.tensor("weights").span()) +
              logits * static_cast<double>(element_bytes(problem.tensor("logits").dtype)),
          2 * logits * c.real("heads") * c.real("dim"), true};
}

Draw draw_of(const Case& c) {
  if (c.text("data") == "codes") return Draw::codes;
  return c.text("data") == "exact" ? Draw::integers : Draw::normal;
}

void fill_q_and_weights(const Case& c, const Problem& problem, const TableRows& rows,
                        const Distribution& distribution) {
  const Tensor& q = problem.tensor("q");
  const Tensor& weights = problem.tensor("weights");
  const std::optional<CacheView> scaled = scaled_queries(problem);
  Quantiser quantiser = q_quantiser;
  quantiser.power_of_two = scaled.has_value();
  const Values values(distribution, format_of(c, CacheKind::indexer)->values(), quantiser);
  const RandomStream q_stream(c.integer("seed"), "q");
  const RandomStream weight_stream(c.integer("seed"), "weights");
#pragma omp parallel for if (q.elements() > least_threaded_work)
  for (Index number = 0; number < q.shape[0] * q.shape[1]; ++number) {
    const Index row = number / q.shape[1];
    const Index column = number % q.shape[1];
    const Index request = rows.requests[row];
    const Index token = rows.first_tokens[row] + column;
    for (Index head = 0; head < q.shape[2]; ++head) {
      const RandomStream from = q_stream[request][token][head];
      if (scaled) {
        RowCodes codes;
        values.write({from}, 0, scaled->values, codes.data());
        scaled->write_codes({row, column, head}, codes);
        for (Index g = 0; g < scaled->groups(); ++g) {
          ref::store(Format::ue8m0, values.group_scale(from[-1], g),
                     problem.data(problem.tensor("q_scale"), {row, column, head, g}));
        }
      } else {
        values.write({from}, 0, q.shape[3], problem.data(q, {row, column, head}));
      }
      // Models fold the scale of an FP8 q into the weights.
      const RandomStream own = weight_stream[request][token][head];
      *problem.data<float>(weights, {row, column, head}) = static_cast<float>(
          distribution.exact() ? static_cast<double>(own.below(5) - 2) : own.normal() / 300);
    }
  }
}

class PagedMqaLogits final : public SplitOperator {
 public:
  PagedMqaLogits() : SplitOperator(describe_paged_mqa_logits()) {}

  std::string why_invalid(const Case& c) const override {
    const Paging paging(c);
    if (auto why = why_pool_invalid(c, CacheKind::indexer); !why.empty()) return why;
    const auto tokens = request_tokens(c);
    const double rows = std::reduce(tokens.begin(), tokens.end(), 0.0);
    if (!parse_integer(c.text("tokens")) && rows > most_ragged_rows) {
      return fmt::format("a ragged batch has at most {} tokens, got {}", most_ragged_rows, rows);
    }
    const Index row_bytes = 4 * paging.longest + c.integer("heads") * c.integer("dim");
    if (auto why = why_too_large("q and the logits", rows * row_bytes); !why.empty()) return why;
    return paging.why_invalid(token_bytes(c, paging));
  }

  Problem lay_out(const Case& c, const Conventions& conventions) const override {
    const Declaration& declared = conventions.declaration;
    const Paging paging(c);
    const TableRows rows(c);
    const Index tokens = rows.tokens;
    const Shape heads{rows.paging.batch(), tokens, c.integer("heads")};
    const CacheFormat& format = *format_of(c, CacheKind::indexer);
    const Index dim = format.bytes_in(Plane::Place::row, c.integer("dim"));
    Problem problem{.op = name(), .pattern = c.text("data")};
    problem.add("q", Role::data, kv_dtype(c.text("kv")), {heads[0], heads[1], heads[2], dim});
    if (const Index group = format.find(Plane::Content::scales)->group; group > 0) {
      problem.add("q_scale", Role::data, KVGATE_U8,
                  {heads[0], heads[1], heads[2], c.integer("dim") / group});
    }
    lay_out_pools(problem, pool_of(c, CacheKind::indexer, paging), paging, {declared});
    problem.add("weights", Role::data, KVGATE_F32, heads);
    lay_out_table(problem, rows.paging, tokens);
    if (rows.ragged) {
      problem.add("request_ids", Role::metadata, KVGATE_I32, {heads[0]});
      problem.features.insert("ragged_q");
    }
    lay_out_logits(problem, {.role = Role::output,
                             .dtype = c.is_default("out") ? KVGATE_F32 : KVGATE_BF16,
                             .rows = heads[0] * tokens,
                             .columns = std::max<Index>(paging.longest, 1),
                             .overhang = declared.integer("overhang"),
                             .alignment = declared.integer("row_alignment"),
                             .gapped = !c.is_default("views"),
                             .huge = paging.order == "huge"});
    if (tokens > 1) problem.features.insert("multi_token");
    if (!c.is_default("out")) problem.features.insert("bf16_logits");
    if (!c.is_default("views")) problem.features.insert("strided_logits");
    problem.work = work_of(c, problem, rows);
    return problem;
  }

  void fill(const Case& c, const Problem& problem) const override {
    const Paging paging(c);
    const Distribution distribution{draw_of(c)};
    const PageMap map = map_pages(problem, "kv_cache", paging);
    const CacheData cache(problem, "kv_cache", paging.origin(), {distribution});
    fill_pools(problem, {{cache}, [](Index, Index) { return true; }, unused_of(c)}, paging, map);
    const TableRows rows(c);
    // Each token's row of the table has all of its request's pages.
    Paging whole = rows.paging;
    std::ranges::transform(rows.requests, whole.lengths.begin(),
                           [&](Index r) { return paging.lengths[r]; });
    fill_table(problem, whole, map.for_requests(rows.requests), unused_of(c));
    if (rows.ragged) {
      std::ranges::copy(rows.paging.lengths, problem.data<std::int32_t>(problem.tensor("lengths")));
      std::ranges::copy(rows.requests, problem.data<std::int32_t>(problem.tensor("request_ids")));
    }
    fill_q_and_weights(c, problem, rows, distribution);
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
