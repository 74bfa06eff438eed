// MLA over a list of cache slots per query, in one pool or in two.
#include <cmath>

#include "harness/cases/lengths.hpp"
#include "harness/operators/attention/expectation.hpp"
#include "harness/operators/attention/masks.hpp"
#include "harness/operators/attention/paged.hpp"
#include "harness/operators/attention/patterns.hpp"
#include "harness/operators/sparse_mla_decode/chosen_rows.hpp"
#include "harness/operators/sparse_mla_decode/inputs.hpp"

namespace kvgate::harness {
namespace {

void describe_extra_pool(Description& description) {
  using enum TensorRole;
  std::vector<std::string> formats{"same", "bf16"};
  description.features.push_back({"extra_pool", {{"extra_k", "96"}}});
  description.features.push_back({"extra_pool", {{"extra_k", "96"}, {"kv", "584"}}});
  for (const auto& name : cache_format_names(CacheKind::latent)) {
    const CacheFormat& format = *find_cache_format(CacheKind::latent, name);
    if (!format.packed()) continue;
    formats.push_back(name);
    description.features.push_back({"extra_" + format.feature, {{"extra_k", "96"}, {"kv", name}}});
  }
  description.axes.insert(
      description.axes.end(),
      {integer_axis(AxisRole::tile, "extra_k", "none", {1, 65536},
                    "slots per query in a second pool", {"none"}),
       choice_axis(AxisRole::format, "extra_kv", formats, "format of the second pool"),
       integer_axis(AxisRole::tile, "extra_page", "64", {1, 65536},
                    "rows in a page of the second pool"),
       integer_axis(AxisRole::tile, "ratio", "4", {1, 1024},
                    "tokens that a row of the second pool stands for")});
  description.tensors.insert(
      description.tensors.end(),
      {{input, "extra_kv_cache", "extra_pages extra_page row", "extra_pool"},
       {index, "extra_indices", "batch tokens extra_k", "extra_pool", "extra_kv_cache"},
       {parameter, "extra_index_counts", "batch", "extra_pool"}});
}

Description describe_sparse_mla_decode() {
  using enum TensorRole;
  Description description{
      .name = "sparse_mla_decode",
      .axes = {batch_axis(),
               len_axis(),
               tokens_axis(false),
               heads_axis("64"),
               latent_axis(),
               rope_axis(),
               integer_axis(AxisRole::tile, "k", "2048", {1, 65536}, "slots per query"),
               page_axis("64"),
               kv_axis(CacheKind::latent),
               q_axis(),
               splits_axis(),
               scale_axis(),
               sinks_axis(),
               switch_axis("holes", "entries of -1, and repeated slots, anywhere in a list"),
               switch_axis("counts", "each request says how many entries its lists have"),
               cache_axis_of({CacheKind::latent}),
               views_axis(),
               order_axis(),
               capacity_axis(),
               attention_data_axis()},
      .tensors = {{index, "indices", "batch tokens k", "", "kv_cache"},
                  {parameter, "index_counts", "batch", "index_counts"},
                  {parameter, "sinks", "heads", "sinks"}},
      .features = {{"sinks", {{"sinks", "on"}}}, {"index_counts", {{"counts", "on"}}}}};
  describe_cached_queries(description, CacheKind::latent);
  describe_extra_pool(description);
  return description;
}

const CacheFormat& extra_format(const Case& c) {
  return *find_cache_format(CacheKind::latent,
                            c.text(c.is_default("extra_kv") ? "kv" : "extra_kv"));
}

std::vector<SparsePool> sparse_pools(const Case& c) {
  Paging paging(c);
  std::vector<SparsePool> pools{
      {"", paging, pool_of(c, CacheKind::latent, paging), c.integer("k")}};
  if (c.is_default("extra_k")) return pools;
  const Index ratio = c.integer("ratio");
  for (Index& length : paging.lengths) length /= ratio;
  paging.capacity = ceil_div(paging.capacity, ratio);
  paging.longest = std::max(paging.capacity, paging.longest / ratio);
  paging.page_size = c.integer("extra_page");
  pools.push_back({"extra_", paging, latent_pool(c, extra_format(c), "extra_kv_cache", paging),
                   c.integer("extra_k"), ratio});
  return pools;
}

std::string why_extra_pool_invalid(const Case& c) {
  if (c.is_default("extra_k")) {
    const bool unused =
        c.is_default("extra_kv") && c.is_default("extra_page") && c.is_default("ratio");
    return unused ? "" : "extra_kv, extra_page and ratio need extra_k";
  }
  if (!holds_bf16(c))
    return fmt::format("extra_k needs a BF16 or a packed cache, got kv={}", c.text("kv"));
  if (c.text("extra_kv") == c.text("kv")) return "extra_kv repeats kv; leave it out";
  const LatentWidths first = latent_widths(c, *format_of(c, CacheKind::latent));
  const LatentWidths second = latent_widths(c, extra_format(c));
  if (first == second && (!extra_format(c).packed() || first.v == latent_dim)) return "";
  return fmt::format("extra_kv={} does not have the sizes of the first pool's rows",
                     c.text("extra_kv"));
}

// A slot that several of a request's queries pick is read once; this is the expected number.
void add_work(Work& work, const Case& c, const Queries& queries, const SparsePool& pool) {
  const auto& [prefix, paging, shape, k, ratio] = pool;
  const Index per_key = 2 * queries.heads * (queries.shape.qk_dim + queries.shape.v_dim);
  const auto tokens = static_cast<double>(c.integer("tokens"));
  const double filled = c.is_default("holes") ? 1 : 0.5;
  for (const Index length : paging.lengths) {
    if (length == 0) continue;
    const double picked = filled * static_cast<double>(std::min(k, length));
    work.bytes += shape.token_bytes * length * (1 - std::pow(1 - picked / length, tokens));
    work.flops += tokens * picked * per_key;
  }
  work.bytes += 4 * tokens * static_cast<double>(paging.batch() * k);
}

class SparseMlaDecode final : public Operator {
 public:
  SparseMlaDecode() : Operator(describe_sparse_mla_decode()) {}

  std::string why_invalid(const Case& c) const override {
    if (auto why = why_pool_invalid(c, CacheKind::latent); !why.empty()) return why;
    if (auto why = why_extra_pool_invalid(c); !why.empty()) return why;
    if (auto why = why_queries_invalid(c, Queries(c, latent_shape(c))); !why.empty()) return why;
    for (const SparsePool& pool : sparse_pools(c)) {
      const Index slots = pool.paging.logical_pages() * pool.paging.page_size;
      if (slots > Index{1} << 30)
        return fmt::format("the case has {} slots, and the limit is 2^30", slots);
      if (auto why = pool.paging.why_invalid(pool.shape.token_bytes); !why.empty()) return why;
    }
    return "";
  }

  Problem lay_out(const Case& c, const Conventions& conventions) const override {
    const Queries queries(c, latent_shape(c));
    Problem problem{.op = name(), .pattern = c.text("data")};
    lay_out_queries(problem, queries, conventions);
    for (const SparsePool& pool : sparse_pools(c)) {
      lay_out_pools(problem, pool.shape, pool.paging,
                    {.declaration = conventions.declaration, .prefix = pool.prefix});
      problem.add(pool.prefix + "indices", Role::data, KVGATE_I32,
                  {queries.batch(), c.integer("tokens"), pool.k});
      if (!c.is_default("counts"))
        problem.add(pool.prefix + "index_counts", Role::parameter, KVGATE_I32, {queries.batch()});
      add_work(problem.work, c, queries, pool);
    }
    if (!c.is_default("counts")) problem.features.insert("index_counts");
    if (!c.is_default("extra_k")) problem.features.insert("extra_pool");
    lay_out_splits(problem, c);
    lay_out_score_options(problem, c, queries);
    return problem;
  }

  void fill(const Case& c, const Problem& problem) const override {
    const AttentionPattern& pattern = attention_pattern(c);
    const auto pools = sparse_pools(c);
    std::vector<ChosenRows> choices;
    std::vector<CacheData> caches;
    for (const SparsePool& pool : pools) {
      const std::string cache = pool.prefix + "kv_cache";
      const ChosenRows& chosen = choices.emplace_back(c, pool);
      caches.emplace_back(problem, cache, pool.paging.origin(), pattern.of("kv_cache"));
      const PageMap map = map_pages(problem, cache, pool.paging);
      const auto is_read = [&](Index request, Index at) { return chosen.is_read(request, at); };
      fill_pools(problem, {{caches.back()}, is_read, unused_of(c)}, pool.paging, map);
      chosen.write(problem, map, unused_of(c));
    }

    const auto target = [&](const QueryRow& row) {
      const Index which = (row.request + row.head) % std::ssize(pools);
      const Paging& paging = pools[which].paging;
      const auto& list = choices[which].list(row.request, row.token);
      const Index keys = std::min(std::ssize(list), paging.lengths[row.request]);
      const Index entry =
          aimed_key(pattern.aim, {keys, 0, keys - 1, 0, ChosenRows::tile}, row, paging.seed);
      return caches[which].source(row.request, list.empty() ? 0 : list[entry % std::ssize(list)],
                                  0);
    };
    fill_queries(c, problem, Queries(c, latent_shape(c)), {pattern, caches.front(), target});
  }

  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration& declaration,
                                      double max_flops) const override {
    return expect_attention(problem, read_inputs<SparseInputs>, declaration, max_flops);
  }
};

const bool registered = Operators::add(std::make_unique<SparseMlaDecode>());

}  // namespace
}  // namespace kvgate::harness
