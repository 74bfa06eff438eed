// MLA over a list of cache slots per query.
#include <cmath>

#include "harness/cases/lengths.hpp"
#include "harness/operators/attention/expectation.hpp"
#include "harness/operators/attention/masks.hpp"
#include "harness/operators/attention/paged.hpp"
#include "harness/operators/attention/patterns.hpp"
#include "harness/operators/sparse_mla_decode/inputs.hpp"

namespace kvgate::harness {
namespace {

constexpr Index hole = -1;
constexpr Index tile = 64;

Description describe_sparse_mla_decode() {
  using enum TensorRole;
  Description description{
      .name = "sparse_mla_decode",
      .axes = {batch_axis(), len_axis(), tokens_axis(false), heads_axis("64"),
               integer_axis(AxisRole::tile, "k", "2048", {1, 65536}, "slots per query"),
               page_axis("64"), kv_axis(CacheKind::latent), q_axis(), splits_axis(), scale_axis(),
               sinks_axis(),
               switch_axis("holes", "entries of -1, and repeated slots, anywhere in a list"),
               cache_axis({"nhd", "padded", "layers"}), views_axis(), order_axis(), capacity_axis(),
               attention_data_axis()},
      .tensors = {{index, "indices", "batch tokens k", "", "kv_cache"},
                  {parameter, "sinks", "heads", "sinks"}},
      .features = {{"sinks", {{"sinks", "on"}}}}};
  describe_cached_queries(description, CacheKind::latent);
  return description;
}

// Some lists begin with whole tiles of holes, and some are nothing else.
void punch_holes(std::vector<Index>& positions, Index request, const RandomStream& stream) {
  const Index size = std::ssize(positions);
  const Index leading = request % 5 == 3 ? size : request % 2 * std::min(2 * tile, size / 2);
  for (Index i = 0; i < size; ++i) {
    const Index draw = stream.below(16, i);
    if (i < leading || draw < 4) {
      positions[i] = hole;
    } else if (draw == 4 && i > 0) {
      positions[i] = positions[i - 1];
    }
  }
}

// The positions that each query picks among those up to its own, as an indexer would.
class Selection {
 public:
  Selection(const Case& c, const Paging& paging) : tokens_(c.integer("tokens")) {
    const Index k = c.integer("k");
    for (Index request = 0; request < paging.batch(); ++request) {
      auto& read = read_.emplace_back(paging.lengths[request]);
      for (Index token = 0; token < tokens_; ++token) {
        const RandomStream stream = RandomStream(paging.seed, "indices")[request][token];
        auto positions = pick(k, paging.lengths[request] - (tokens_ - 1 - token), stream);
        if (!c.is_default("holes")) punch_holes(positions, request, stream[2]);
        for (const Index position : positions) {
          if (position != hole) read[position] = true;
        }
        lists_.push_back(std::move(positions));
      }
    }
  }

  const std::vector<Index>& list(Index request, Index token) const {
    return lists_[request * tokens_ + token];
  }
  bool is_read(Index request, Index position) const { return read_[request][position]; }

 private:
  // One from each of k equal stretches, in any order; then holes.
  static std::vector<Index> pick(Index k, Index length, const RandomStream& stream) {
    const Index count = std::clamp<Index>(length, 0, k);
    std::vector<Index> positions(count);
    for (Index i = 0; i < count; ++i) {
      const Index begin = i * length / count;
      positions[i] = begin + stream.below((i + 1) * length / count - begin, i);
    }
    shuffle(positions, stream[1]);
    positions.resize(k, hole);
    return positions;
  }

  Index tokens_;
  std::vector<std::vector<Index>> lists_;
  std::vector<std::vector<bool>> read_;
};

void fill_indices(const Problem& problem, const Selection& selection, const Paging& paging,
                  const PageMap& map) {
  const Tensor& indices = problem.tensor("indices");
  const Index page_size = paging.page_size;
  for (Index request = 0; request < indices.shape[0]; ++request) {
    for (Index token = 0; token < indices.shape[1]; ++token) {
      auto* slot = problem.data<std::int32_t>(indices, {request, token});
      for (const Index at : selection.list(request, token)) {
        *slot++ =
            at == hole ? -1 : map.page_of(request, at / page_size) * page_size + at % page_size;
      }
    }
  }
}

// A slot that several of a request's queries pick is read once; this is the expected number.
void add_work(Work& work, const Case& c, const Queries& queries, const Paging& paging,
              Index token_bytes) {
  const Index per_key = 2 * queries.heads * (queries.shape.qk_dim + queries.shape.v_dim);
  const auto tokens = static_cast<double>(c.integer("tokens"));
  const Index k = c.integer("k");
  const double filled = c.is_default("holes") ? 1 : 0.5;
  for (const Index length : paging.lengths) {
    if (length == 0) continue;
    const double picked = filled * static_cast<double>(std::min(k, length));
    work.bytes += token_bytes * length * (1 - std::pow(1 - picked / length, tokens));
    work.flops += tokens * picked * per_key;
  }
  work.bytes += 4 * tokens * static_cast<double>(paging.batch() * k);
}

class SparseMlaDecode final : public Operator {
 public:
  SparseMlaDecode() : Operator(describe_sparse_mla_decode()) {}

  std::string why_invalid(const Case& c) const override {
    if (auto why = why_queries_invalid(c, Queries(c, latent_shape(c))); !why.empty()) return why;
    const Paging paging(c);
    if (paging.logical_pages() * paging.page_size > Index{1} << 30) {
      return fmt::format("the case has {} slots, and the limit is 2^30",
                         paging.logical_pages() * paging.page_size);
    }
    return paging.why_invalid(pool_of(c, CacheKind::latent, paging).page_bytes() /
                              paging.page_size);
  }

  Problem lay_out(const Case& c, const Conventions& conventions) const override {
    const Queries queries(c, latent_shape(c));
    const Paging paging(c);
    const PoolShape pool = pool_of(c, CacheKind::latent, paging);
    Problem problem{.op = name(), .pattern = c.text("data")};
    lay_out_queries(problem, queries, conventions);
    lay_out_pools(problem, pool, paging, {conventions.declaration});
    problem.add("indices", Role::data, KVGATE_I32,
                {paging.batch(), c.integer("tokens"), c.integer("k")});
    lay_out_splits(problem, c);
    lay_out_score_options(problem, c, queries);
    add_work(problem.work, c, queries, paging, pool.page_bytes() / paging.page_size);
    return problem;
  }

  void fill(const Case& c, const Problem& problem) const override {
    const Paging paging(c);
    const Selection selection(c, paging);
    const AttentionPattern& pattern = attention_pattern(c);
    const CacheData cache(problem, "kv_cache", paging.origin(), pattern.of("kv_cache"));
    const PageMap map = map_pages(problem, "kv_cache", paging);
    const auto is_read = [&](Index request, Index at) { return selection.is_read(request, at); };
    fill_pools(problem, {{cache}, is_read, unused_of(c)}, paging, map);
    fill_indices(problem, selection, paging, map);

    const auto target = [&](const QueryRow& row) {
      const auto& list = selection.list(row.request, row.token);
      const Index keys = std::min(std::ssize(list), paging.lengths[row.request]);
      const Index entry = aimed_key(pattern.aim, {keys, 0, keys - 1, 0, tile}, row, paging.seed);
      return cache.source(row.request, list[entry % std::ssize(list)], 0);
    };
    fill_queries(c, problem, Queries(c, latent_shape(c)), {pattern, cache, target});
  }

  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration& declaration,
                                      double max_flops) const override {
    return expect_attention(problem, read_inputs<SparseInputs>, declaration, max_flops);
  }
};

const bool registered = Operators::add(std::make_unique<SparseMlaDecode>());

}  // namespace
}  // namespace kvgate::harness
