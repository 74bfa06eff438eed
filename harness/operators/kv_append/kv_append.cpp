// Writes each request's newest tokens into a paged cache, quantising them on the way.
#include <algorithm>

#include "harness/cases/lengths.hpp"
#include "harness/operators/attention/paged.hpp"
#include "harness/operators/attention/queries.hpp"
#include "harness/operators/common/pool_layout.hpp"
#include "harness/operators/kv_append/expectation.hpp"
#include "harness/operators/kv_append/new_tokens.hpp"
#include "harness/tensors/elements.hpp"

namespace kvgate::harness {
namespace {

Axis written_formats_axis() {
  std::vector<std::string> names;
  for (const CacheFormat& format : cache_formats()) {
    if (std::ranges::count(names, format.name) == 0) names.push_back(format.name);
  }
  return choice_axis(AxisRole::format, "kv", names, "format of the cache; fp8 is E4M3");
}

Description describe_kv_append() {
  using enum TensorRole;
  Description description{
      .name = "kv_append",
      .axes = {batch_axis(),
               len_axis(),
               tokens_axis(false),
               choice_axis(AxisRole::format, "target", {"heads", "latent", "indexer"},
                           "the cache that is written"),
               kv_heads_axis(),
               dim_axis(2),
               v_dim_axis(2),
               latent_axis(),
               rope_axis(),
               page_axis("16"),
               written_formats_axis(),
               choice_axis(AxisRole::format, "q", {"auto", "fp16"},
                           "format of the new tokens, as that of q in attention"),
               scales_axis(),
               switch_axis("pow2", "computed scales are powers of two"),
               skipped_slots_axis(),
               cache_axis_of({CacheKind::heads, CacheKind::indexer}),
               choice_axis(AxisRole::layout, "views", {"contiguous", "fused", "gapped"},
                           "strides of the new tokens")
                   .spread_by("gapped"),
               order_axis(),
               capacity_axis(),
               new_data_axis()},
      .tensors = {{input, "k", "batch*tokens kv_heads dim"},
                  {input, "v", "batch*tokens kv_heads v_dim"},
                  {input, "kv", "batch*tokens row", "latent_cache"},
                  {index, "slots", "batch*tokens", "", "k_cache"}},
      .features = {{"head_scales", {{"kv", "fp8"}, {"scales", "head"}}},
                   {"strided_new", {{"views", "gapped"}}},
                   {"latent_cache", {{"target", "latent"}}},
                   {"indexer_cache", {{"target", "indexer"}, {"kv", "fp8"}}},
                   {"pow2_scales", {{"target", "indexer"}, {"kv", "fp8"}, {"pow2", "on"}}},
                   {"pow2_scales", {{"target", "latent"}, {"kv", "656"}, {"pow2", "on"}}}},
      .bound = Bound::exact};
  describe_pools(description, CacheKind::heads, state);
  for (const CacheKind kind : {CacheKind::latent, CacheKind::indexer}) {
    Description other;
    describe_pools(other, kind, state);
    for (auto& tensor : other.tensors) {
      tensor.when = "latent_cache";
      if (description.tensor(tensor.name) == nullptr) description.tensors.push_back(tensor);
    }
    for (auto& feature : other.features) {
      feature.example.emplace_back("target", cache_kind_names.at(static_cast<std::size_t>(kind)));
      if (feature.example.front().first != "kv") feature.example.emplace_back("kv", "fp8");
      description.features.push_back(feature);
    }
  }
  return description;
}

CacheKind kind_of(const Case& c) {
  return static_cast<CacheKind>(std::ranges::find(cache_kind_names, c.text("target")) -
                                cache_kind_names.begin());
}

std::string why_axes_conflict(const Case& c) {
  const std::string& target = c.text("target");
  const std::string& kv = c.text("kv");
  const std::string& cache = c.text("cache");
  const bool of_heads =
      !c.is_default("kv_heads") || !c.is_default("scales") || cache == "hnd" || cache == "combined";
  if (target != "heads" && (of_heads || !c.is_default("v_dim"))) {
    return "kv_heads, v_dim, scales, cache=hnd and cache=combined need target=heads";
  }
  if (target == "latent" && !c.is_default("dim")) return "target=latent has a dim of its own";
  if (target != "latent" && !(c.is_default("latent") && c.is_default("rope"))) {
    return "latent and rope need target=latent";
  }
  const CacheFormat* format = format_of(c, kind_of(c));
  if (format == nullptr) {
    const CacheKind own = std::ranges::find(cache_formats(), kv, &CacheFormat::name)->kinds.front();
    if (target != "indexer")
      return fmt::format("kv={} needs target={}", kv,
                         cache_kind_names.at(static_cast<std::size_t>(own)));
    return fmt::format("target=indexer needs kv={}",
                       join(cache_format_names(kind_of(c)), " or kv="));
  }
  if (target == "indexer" && c.integer("dim") % 16 != 0) {
    return "target=indexer needs a dim that is a multiple of 16";
  }
  if (auto why = why_pool_invalid(c, kind_of(c)); !why.empty()) return why;
  if (!c.is_default("pow2") && (target == "heads" || !format->packed() ||
                                format->find(Plane::Content::scales)->format != Format::fp32)) {
    return "pow2=on needs a latent or an indexer cache that holds FP32 scales";
  }
  if (c.text("q") == "fp16" && holds_bf16(c)) {
    return fmt::format("q=fp16 does not go with kv={}, which holds BF16", kv);
  }
  return "";
}

// "k" for "k_cache".
std::string tokens_name(const std::string& cache) { return cache.substr(0, cache.find('_')); }

void lay_out_tokens(Problem& problem, const std::string& name, const Case& c) {
  Shape shape{c.integer("batch") * c.integer("tokens"),
              name == "v" ? v_dim_of(c) : c.integer("dim")};
  if (c.text("target") == "heads") shape.insert(shape.begin() + 1, c.integer("kv_heads"));
  if (c.text("target") == "latent") shape[1] = latent_shape(c).qk_dim;
  Shape strides = contiguous_strides(shape);
  // K and V get different strides, as when only one of them is a view.
  if (c.text("views") == "fused") strides[0] *= name == "v" ? 6 : 3;
  if (c.text("views") == "gapped") strides[0] += name == "v" ? 24 : 8;
  const bool fp16 = c.text("q") == "fp16" || c.text("kv") == "fp16";
  if (fp16) problem.features.insert("fp16");
  const Tensor& added =
      problem.add(name, Role::data, fp16 ? KVGATE_F16 : KVGATE_BF16, shape, strides);
  problem.work.bytes += 2 * static_cast<double>(added.elements());
}

class KvAppend final : public Operator {
 public:
  KvAppend() : Operator(describe_kv_append()) {}

  std::string why_invalid(const Case& c) const override {
    if (auto why = why_axes_conflict(c); !why.empty()) return why;
    const Paging paging(c);
    const Index token_bytes = pool_of(c, kind_of(c), paging).token_bytes;
    auto why =
        why_too_large("the new tokens", 12 * c.real("batch") * c.real("tokens") * token_bytes);
    return why.empty() ? paging.why_invalid(token_bytes) : why;
  }

  Problem lay_out(const Case& c, const Conventions& conventions) const override {
    const Paging paging(c);
    const PoolShape pool = pool_of(c, kind_of(c), paging);
    const Index rows = paging.batch() * c.integer("tokens");
    Problem problem{.op = name()};
    for (const std::string& cache : pool.names()) lay_out_tokens(problem, tokens_name(cache), c);
    problem.work.bytes += static_cast<double>(rows * pool.token_bytes);
    problem.add("slots", Role::metadata, KVGATE_I64, {rows});
    lay_out_pools(problem, pool, paging,
                  {conventions.declaration, c.is_default("scales") ? 1 : c.integer("kv_heads"),
                   Role::output});
    if (!c.is_default("target")) problem.features.insert(c.text("target") + "_cache");
    if (!c.is_default("scales")) problem.features.insert("head_scales");
    if (!c.is_default("pow2")) problem.features.insert("pow2_scales");
    if (!c.is_default("views")) problem.features.insert("strided_new");
    return problem;
  }

  void fill(const Case& c, const Problem& problem) const override {
    const Paging paging(c);
    const PoolShape pool = pool_of(c, kind_of(c), paging);
    for (const std::string& cache : pool.names())
      fill_new_tokens(c, problem, problem.tensor(tokens_name(cache)));
    fill_caches_and_slots(c, problem, pool, paging);
  }

  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration&,
                                      double) const override {
    return expect_append(
        problem, [](const Problem& given, const std::string& cache, Index token, Index head) {
          return Answer{read_row(given, given.tensor(tokens_name(cache)), {token, head}), {}};
        });
  }
};

const bool registered = Operators::add(std::make_unique<KvAppend>());

}  // namespace
}  // namespace kvgate::harness
