// Picks the pages that each query token and KV head attends to, by their best index key.
#include "harness/cases/lengths.hpp"
#include "harness/operators/attention/queries.hpp"
#include "harness/operators/common/cache_data.hpp"
#include "harness/operators/common/page_table.hpp"
#include "harness/operators/common/pool_layout.hpp"
#include "harness/operators/select_pages/expectation.hpp"

namespace kvgate::harness {
namespace {

Description describe_select_pages() {
  using enum TensorRole;
  Description description{
      .name = "select_pages",
      .axes = {batch_axis(), len_axis(), tokens_axis(false),
               integer_axis(AxisRole::heads, "kv_heads", "4", {1, 1024},
                            "index queries of a token, one for each KV head"),
               dim_axis(8), page_axis("128"),
               integer_axis(AxisRole::size, "selected", "16", {1, 4096}, "pages to pick"),
               integer_axis(AxisRole::option, "first", "0", {0, 4096},
                            "first pages, which are always picked"),
               integer_axis(AxisRole::option, "last", "1", {0, 4096},
                            "pages up to the query's own, which are always picked"),
               cache_axis_of({CacheKind::latent}), table_axis({"dense", "strided"}), order_axis(),
               prefix_axis(), capacity_axis(),
               choice_axis(AxisRole::data, "data", {"normal", "negative", "exact"},
                           "negative has no score above 0; exact has ties")},
      .tensors = {{input, "q", "batch tokens kv_heads dim"},
                  {input, "kv_cache", "pages page dim"},
                  {output, "selected_pages", "kv_heads batch*tokens selected"}},
      .features = {{"multi_token", {{"tokens", "3"}}}, {"strided_cache", {{"cache", "padded"}}}},
      .keys = {"q_scaling"}};
  for (const auto& promise : cache_promises()) description.keys.push_back(promise.key);
  describe_table(description, "kv_cache", "batch");
  return description;
}

PoolShape index_keys(const Case& c, const Paging& paging) {
  return single_cache(*find_cache_format(CacheKind::latent, "bf16"), "kv_cache", c.integer("dim"),
                      paging);
}

// `sign` is 1 for the keys and -1 for q.
Distribution index_distribution(const Case& c, double sign) {
  if (c.text("data") == "exact") return {Draw::integers};
  return {.mean = c.text("data") == "negative" ? 2 * sign : 0};
}

class SelectPages final : public Operator {
 public:
  SelectPages() : Operator(describe_select_pages()) {}

  std::string why_invalid(const Case& c) const override {
    if (c.integer("first") + c.integer("last") > c.integer("selected")) {
      return fmt::format("first={} and last={} are more than selected={}", c.text("first"),
                         c.text("last"), c.text("selected"));
    }
    const Paging paging(c);
    const double lists = c.real("batch") * c.real("tokens") * c.real("kv_heads");
    auto why = why_too_large(
        "the scores", 16 * lists * static_cast<double>(paging.width() + c.integer("selected")));
    return why.empty() ? paging.why_invalid(index_keys(c, paging).token_bytes) : why;
  }

  Problem lay_out(const Case& c, const Conventions& conventions) const override {
    const Paging paging(c);
    const PoolShape pool = index_keys(c, paging);
    const Index tokens = c.integer("tokens");
    const Index heads = c.integer("kv_heads");
    Problem problem{.op = name(), .pattern = c.text("data")};
    const Index q_bytes =
        problem.add("q", Role::data, KVGATE_BF16, {paging.batch(), tokens, heads, c.integer("dim")})
            .span();
    lay_out_pools(problem, pool, paging, {conventions.declaration});
    lay_out_table(problem, paging);
    problem.add("selected_pages", Role::output, KVGATE_I32,
                {heads, paging.batch() * tokens, c.integer("selected")});
    problem.scalars["first_pages"] = c.integer("first");
    problem.scalars["last_pages"] = c.integer("last");
    if (tokens > 1) problem.features.insert("multi_token");
    // A request with no more pages than are picked need not be read.
    const auto scored = [&](Index request) {
      return paging.pages_of(request) > c.integer("selected") ? paging.lengths[request] : 0;
    };
    problem.work.bytes = static_cast<double>(q_bytes) +
                         paging.unique_tokens(scored) * static_cast<double>(pool.token_bytes);
    for (Index request = 0; request < paging.batch(); ++request) {
      problem.work.flops +=
          2 * c.real("dim") * static_cast<double>(scored(request) * tokens * heads);
    }
    return problem;
  }

  void fill(const Case& c, const Problem& problem) const override {
    const Paging paging(c);
    const PageMap map = map_pages(problem, "kv_cache", paging);
    const CacheData cache(problem, "kv_cache", paging.origin(), {index_distribution(c, 1)});
    fill_pools(problem, {{cache}, [](Index, Index) { return true; }, unused_of(c)}, paging, map);
    fill_table(problem, paging, map, unused_of(c));
    Poison::for_indices(unused_of(c), 0).fill(problem, problem.tensor("selected_pages"));

    const Tensor& q = problem.tensor("q");
    const Values values(index_distribution(c, -1), Format::bf16, q_quantiser);
    const RandomStream stream(paging.seed, "q");
    for (Index request = 0; request < q.shape[0]; ++request) {
      for (Index token = 0; token < q.shape[1]; ++token) {
        values.write({stream[request][token]}, 0, q.shape[2] * q.shape[3],
                     problem.data(q, {request, token}));
      }
    }
  }

  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration& declaration,
                                      double) const override {
    return expect_selected_pages(problem, declaration);
  }
};

const bool registered = Operators::add(std::make_unique<SelectPages>());

}  // namespace
}  // namespace kvgate::harness
