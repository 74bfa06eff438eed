// Grouped-query attention over a paged cache.
#include <cmath>

#include "harness/cases/lengths.hpp"
#include "harness/operators/attention/paged.hpp"
#include "harness/operators/attention/patterns.hpp"

namespace kvgate::harness {
namespace {

Description describe_paged_attention() {
  using enum TensorRole;
  Description description{
      .name = "paged_attention",
      .axes = {batch_axis(),
               len_axis(),
               tokens_axis(true),
               heads_axis("32"),
               kv_heads_axis(),
               dim_axis(8),
               v_dim_axis(8),
               page_axis("16"),
               kv_axis(CacheKind::heads),
               q_axis(),
               splits_axis(),
               scale_axis(),
               integer_axis(AxisRole::tile, "window", "none", {1, max_length},
                            "keys that a query sees at most", {"none"}),
               integer_axis(AxisRole::tile, "chunk", "none", {1, max_length},
                            "a query sees only its own run of this many keys", {"none"}),
               integer_axis(AxisRole::size, "selected", "all", {1, 4096},
                            "pages that a query attends to, from a list for each KV head", {"all"}),
               real_axis(AxisRole::option, "softcap", "none", 0.01, 1000,
                         "limit of the scaled scores", {"none"}),
               sinks_axis(),
               switch_axis("alibi", "a bias per head that grows with the distance"),
               mask_axis(),
               scales_axis(),
               cache_axis_of({CacheKind::heads}),
               views_axis(),
               table_axis({"dense", "strided", "csr", "interleaved"}),
               order_axis(),
               prefix_axis(),
               capacity_axis(),
               attention_data_axis()},
      .tensors = {{parameter, "sinks", "heads", "sinks"},
                  {parameter, "alibi_slopes", "heads", "alibi"},
                  {parameter, "selected_pages", "kv_heads batch*tokens selected",
                   "selected_pages"}},
      .features = {
          {"window", {{"window", "40"}}},
          {"chunk", {{"chunk", "48"}}},
          {"selected_pages", {{"selected", "2"}}},
          {"selected_pages", {{"selected", "2"}, {"page", "128"}, {"cache", "packed_hnd"}}},
          {"softcap", {{"softcap", "3"}}},
          {"sinks", {{"sinks", "on"}}},
          {"alibi", {{"alibi", "on"}}},
          {"head_scales", {{"kv", "fp8"}, {"scales", "head"}}}}};
  return description;
}

class PagedAttention final : public PagedOperator {
 public:
  PagedAttention() : PagedOperator(describe_paged_attention(), CacheKind::heads) {}

 private:
  HeadShape head_shape(const Case& c) const override {
    const Index dim = c.integer("dim");
    return {c.integer("kv_heads"), dim, v_dim_of(c), 1 / std::sqrt(dim)};
  }
};

const bool registered = Operators::add(std::make_unique<PagedAttention>());

}  // namespace
}  // namespace kvgate::harness
