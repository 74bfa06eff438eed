// Writes each request's newest tokens into a paged cache, quantising them on the way.
#include <algorithm>

#include "harness/cases/lengths.hpp"
#include "harness/operators/attention/paged.hpp"
#include "harness/operators/attention/queries.hpp"
#include "harness/operators/common/pool_layout.hpp"
#include "harness/operators/common/values.hpp"
#include "harness/operators/kv_append/expectation.hpp"
#include "harness/tensors/cache_view.hpp"
#include "harness/tensors/poison.hpp"

namespace kvgate::harness {
namespace {

constexpr Index smallest_group = 64;

Description describe_kv_append() {
  using enum TensorRole;
  Description description{
      .name = "kv_append",
      .axes = {batch_axis(), len_axis(), tokens_axis(false),
               choice_axis(AxisRole::format, "target", {"heads", "latent", "indexer"},
                           "the cache that is written"),
               kv_heads_axis(), dim_axis(2), page_axis("16"), kv_axis(CacheKind::latent),
               choice_axis(AxisRole::format, "q", {"auto", "fp16"},
                           "format of the new tokens, as that of q in attention"),
               scales_axis(), switch_axis("pow2", "computed scales are powers of two"),
               choice_axis(AxisRole::data, "holes", {"off", "on"}, "a third of the slots are -1"),
               cache_axis({"nhd", "hnd", "combined", "padded", "layers", "preshuffled"}),
               choice_axis(AxisRole::layout, "views", {"contiguous", "fused", "gapped"},
                           "strides of the new tokens")
                   .spread_by("gapped"),
               order_axis(), capacity_axis(),
               choice_axis(AxisRole::data, "data", {"normal", "extreme", "exact"},
                           "extreme saturates and underflows; exact has scales that make ties")},
      .tensors = {{input, "k", "batch*tokens kv_heads dim"},
                  {input, "v", "batch*tokens kv_heads dim"},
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
  const bool packed = is_packed(c);
  const bool indexer = target == "indexer";
  const bool of_heads =
      !c.is_default("kv_heads") || !c.is_default("scales") || cache == "hnd" || cache == "combined";
  if (target != "heads" && of_heads) {
    return "kv_heads, scales, cache=hnd and cache=combined need target=heads";
  }
  if (target == "latent" && !c.is_default("dim")) return "target=latent has a dim of its own";
  if (packed && target != "latent") return fmt::format("kv={} needs target=latent", kv);
  if (indexer && (format_of(c, CacheKind::indexer) == nullptr || c.integer("dim") % 16 != 0)) {
    return fmt::format("target=indexer needs kv={}, and a dim that is a multiple of 16",
                       join(cache_format_names(CacheKind::indexer), " or kv="));
  }
  if (auto why = why_layout_invalid(c, kind_of(c)); !why.empty()) return why;
  const CacheFormat& format = *format_of(c, kind_of(c));
  if (!c.is_default("pow2") &&
      (!format.packed() || format.find(Plane::Content::scales)->format != Format::fp32)) {
    return "pow2=on needs a cache that holds FP32 scales";
  }
  if (!c.is_default("scales") && element_bytes(kv_dtype(kv)) > 1) {
    return fmt::format("scales=head needs an FP8 cache, got kv={}", kv);
  }
  if (c.text("q") == "fp16" && (packed || kv == "bf16")) {
    return fmt::format("q=fp16 does not go with kv={}, which holds BF16", kv);
  }
  return "";
}

// "k" for "k_cache".
std::string tokens_name(const std::string& cache) { return cache.substr(0, cache.find('_')); }

void lay_out_tokens(Problem& problem, const std::string& name, const Case& c) {
  Shape shape{c.integer("batch") * c.integer("tokens"), c.integer("dim")};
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

// Runs of values differ in size, so that each scale differs from its neighbours.
double size_of_run(const RandomStream& stream, bool extreme) {
  constexpr std::array sizes{0.0, 1e-6, 0.003, 1.0, 40.0, 9000.0};
  return extreme ? sizes[stream.below(sizes.size())] : 0.5 + stream.uniform();
}

void fill_tokens(const Case& c, const Problem& problem, const Tensor& tensor) {
  const Format format = format_of(tensor.dtype);
  Poison::for_input(unused_of(c), format).fill(problem, tensor);
  const Index tokens = c.integer("tokens");
  const Index width = tensor.elements() / tensor.shape[0];
  const bool extreme = c.text("data") == "extreme";
  const RandomStream all(c.integer("seed"), tensor.name);
#pragma omp parallel for if (tensor.elements() > least_threaded_work)
  for (Index row = 0; row < tensor.shape[0]; ++row) {
    const RandomStream stream = all[row / tokens][row % tokens];
    std::byte* to = problem.data(tensor, {row});
    for (Index first = 0; first < width; first += smallest_group) {
      const double size = size_of_run(stream[first / (2 * smallest_group)], extreme);
      for (Index i = first; i < std::min(first + smallest_group, width); ++i) {
        ref::store(format, size * stream.normal(i), to + 2 * i);
      }
    }
  }
}

void fill_slots(const Case& c, const Problem& problem, const Paging& paging, const PageMap& map) {
  auto* slot = problem.data<Index>(problem.tensor("slots"));
  const Index tokens = c.integer("tokens");
  const Index page_size = paging.page_size;
  const bool holes = !c.is_default("holes");
  for (Index request = 0; request < paging.batch(); ++request) {
    for (Index token = 0; token < tokens; ++token) {
      const Index at = paging.lengths[request] - tokens + token;
      const bool skipped = at < 0 || (holes && (request + token) % 3 == 1);
      *slot++ = skipped ? -1 : map.page_of(request, at / page_size) * page_size + at % page_size;
    }
  }
}

class KvAppend final : public Operator {
 public:
  KvAppend() : Operator(describe_kv_append()) {}

  std::string why_invalid(const Case& c) const override {
    if (auto why = why_axes_conflict(c); !why.empty()) return why;
    const Paging paging(c);
    const Index token_bytes = pool_of(c, kind_of(c), paging).page_bytes() / paging.page_size;
    auto why =
        why_too_large("the new tokens", 12 * c.real("batch") * c.real("tokens") * token_bytes);
    return why.empty() ? paging.why_invalid(token_bytes) : why;
  }

  Problem lay_out(const Case& c, const Conventions& conventions) const override {
    const Paging paging(c);
    const PoolShape pool = pool_of(c, kind_of(c), paging);
    const Index rows = paging.batch() * c.integer("tokens");
    const Index token_bytes = pool.page_bytes() / paging.page_size;
    Problem problem{.op = name()};
    for (const std::string& cache : pool.names) {
      lay_out_tokens(problem, tokens_name(cache), c);
      problem.work.bytes += static_cast<double>(rows * token_bytes);
    }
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
    const Format format = format_of(kv_dtype(c.text("kv")));
    const Distribution distribution{c.text("data") == "exact" ? Draw::integers : Draw::normal};
    for (const std::string& cache : pool.names) {
      fill_tokens(c, problem, problem.tensor(tokens_name(cache)));
      Poison::for_input(unused_of(c), format).fill(problem, problem.tensor(cache));
      if (const Tensor* scales = problem.find(scale_name(cache))) {
        Values(distribution, format, cache == "k_cache" ? k_quantiser : v_quantiser)
            .write_scales(problem, *scales);
      }
    }
    fill_slots(c, problem, paging, map_pages(problem, pool.names.front(), paging));
  }

  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration&,
                                      double) const override {
    return expect_append(problem);
  }
};

const bool registered = Operators::add(std::make_unique<KvAppend>());

}  // namespace
}  // namespace kvgate::harness
