#include "harness/operators/attention/paged.hpp"

#include <algorithm>

#include "harness/operators/attention/expectation.hpp"
#include "harness/operators/attention/masks.hpp"
#include "harness/operators/attention/paged_inputs.hpp"
#include "harness/operators/attention/patterns.hpp"
#include "harness/operators/attention/selected.hpp"

namespace kvgate::harness {
namespace {

constexpr Index most_tree_tokens = 4096;
constexpr double deepseek_scale = 0.135234;

bool has_head_scales(const Case& c) { return c.has("scales") && !c.is_default("scales"); }

Description with_paging(Description description, CacheKind kind) {
  describe_cached_queries(description, kind);
  describe_table(description, kind == CacheKind::heads ? "k_cache" : "kv_cache", "batch");
  description.tensors.insert(
      description.tensors.end(),
      {{TensorRole::metadata, "q_indptr", "batch+1", "ragged_q"},
       {TensorRole::parameter, "tree_mask", "batch tokens tokens", "tree_mask"}});
  description.features.insert(
      description.features.end(),
      {{"ragged_q", {{"tokens", "2:1:5"}}}, {"tree_mask", {{"tokens", "5"}, {"mask", "tree"}}}});
  return description;
}

// How many keys the queries at positions below `length` see between them.
double keys_seen_below(Index length, const ref::Horizon& horizon) {
  const auto triangle = [](Index n) { return static_cast<double>(n) * (n + 1) / 2; };
  const Index all = std::max<Index>(length, 0);
  if (const Index chunk = horizon.chunk; chunk > 0) {
    const Index chunks = all / chunk;
    return static_cast<double>(chunks) * triangle(chunk) + triangle(all % chunk);
  }
  const Index rising = horizon.window > 0 ? std::min(all, horizon.window) : all;
  return triangle(rising) + static_cast<double>(all - rising) * rising;
}

}  // namespace

struct PagedOperator::Plan {
  Queries queries;
  Paging paging;
  PoolShape pool;
  ref::Horizon horizon;
  Index selected;  // Pages; 0 is all.

  // How many of a request's last keys its queries read.
  Index reach(Index request) const {
    return horizon.reach(paging.lengths[request], queries.tokens[request]);
  }

  KeyEdges edges(const QueryRow& row) const {
    const Index length = paging.lengths[row.request];
    const Index tokens = queries.tokens[row.request];
    const Index position = length - tokens + row.token;
    return {length, horizon.first_key(position), position, tokens, paging.page_size};
  }

  void add_work(Work& work) const {
    // Selected pages are about as much work as a window of their size.
    const ref::Horizon seen = selected > 0 ? ref::Horizon{selected * paging.page_size} : horizon;
    const double read = paging.unique_tokens([&](Index request) {
      return seen.reach(paging.lengths[request], queries.tokens[request]);
    });
    work.bytes += read * static_cast<double>(pool.token_bytes);
    const Index per_key = 2 * queries.heads * (queries.shape.qk_dim + queries.shape.v_dim);
    for (Index request = 0; request < paging.batch(); ++request) {
      const Index length = paging.lengths[request];
      work.flops += per_key * (keys_seen_below(length, seen) -
                               keys_seen_below(length - queries.tokens[request], seen));
    }
  }
};

PagedOperator::PagedOperator(Description description, CacheKind kind)
    : SplitOperator(with_paging(std::move(description), kind)), kind_(kind) {}

PagedOperator::Plan PagedOperator::plan(const Case& c) const {
  Paging paging(c);
  PoolShape pool = pool_of(c, kind_, paging);
  if (paging.table == "interleaved") paging.sides = std::ssize(pool.names());
  return {Queries(c, head_shape(c)), std::move(paging), std::move(pool), horizon_of(c),
          c.has("selected") && !c.is_default("selected") ? c.integer("selected") : 0};
}

std::string PagedOperator::why_invalid(const Case& c) const {
  if (auto why = why_pool_invalid(c, kind_); !why.empty()) return why;
  const Plan p = plan(c);
  if (auto why = why_queries_invalid(c, p.queries); !why.empty()) return why;
  if (p.horizon.window > 0 && p.horizon.chunk > 0) return "window does not go with chunk";
  for (const char* axis : {"window", "chunk", "alibi", "mask"}) {
    if (p.selected > 0 && !c.is_default(axis))
      return fmt::format("selected does not go with {}", axis);
  }
  const Index tokens = p.queries.most_tokens();
  if (!c.is_default("mask") && (tokens < 2 || tokens > most_tree_tokens)) {
    return fmt::format("mask={} needs 2 to {} tokens, got {}", c.text("mask"), most_tree_tokens,
                       tokens);
  }
  return p.paging.why_invalid(p.pool.token_bytes);
}

Problem PagedOperator::lay_out(const Case& c, const Conventions& conventions) const {
  const Plan p = plan(c);
  const Index scales = has_head_scales(c) ? p.queries.shape.kv_heads : 1;
  Problem problem{.op = name(), .pattern = c.text("data")};
  lay_out_queries(problem, p.queries, conventions, scales);
  lay_out_pools(problem, p.pool, p.paging, {conventions.declaration, scales});
  lay_out_table(problem, p.paging);
  lay_out_splits(problem, c);
  lay_out_score_options(problem, c, p.queries);
  if (has_head_scales(c)) problem.features.insert("head_scales");
  if (p.selected > 0) {
    problem.add("selected_pages", Role::parameter, KVGATE_I32,
                {p.queries.shape.kv_heads, p.queries.all_tokens(), p.selected});
    problem.features.insert("selected_pages");
  }
  p.add_work(problem.work);
  return problem;
}

void PagedOperator::fill(const Case& c, const Problem& problem) const {
  const Plan p = plan(c);
  const AttentionPattern& pattern = attention_pattern(c);
  PoolContents contents{.is_read =
                            [&p](Index request, Index position) {
                              return position >= p.paging.lengths[request] - p.reach(request);
                            },
                        .unused = unused_of(c),
                        .windowed = true};
  for (const std::string& cache : p.pool.names()) {
    contents.caches.emplace_back(problem, cache, p.paging.origin(), pattern.of(cache));
  }
  const PageMap map = map_pages(problem, p.pool.names().front(), p.paging);
  fill_pools(problem, contents, p.paging, map);
  fill_table(problem, p.paging, map, contents.unused);
  fill_masks(problem, c, p.queries);
  if (p.selected > 0) fill_selected_pages(problem, p.paging, p.queries);

  const CacheData& k = contents.caches.front();
  const Index group = p.queries.heads / p.queries.shape.kv_heads;
  const auto target = [&](const QueryRow& row) {
    const Index key = aimed_key(pattern.aim, p.edges(row), row, p.paging.seed);
    return k.source(row.request, key, row.head / group);
  };
  fill_queries(c, problem, p.queries, {pattern, k, target});
}

std::unique_ptr<Expectation> PagedOperator::expect(const Problem& problem,
                                                   const Declaration& declaration,
                                                   double max_flops) const {
  const ReadInputs read =
      problem.uses("selected_pages") ? read_inputs<SelectedInputs> : read_inputs<PagedInputs>;
  return expect_attention(problem, read, declaration, max_flops);
}

HeadShape latent_shape(const Case& c) {
  const auto [row, v] = latent_widths(c, *format_of(c, CacheKind::latent));
  return {1, row, v, deepseek_scale};
}

}  // namespace kvgate::harness
