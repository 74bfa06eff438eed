// Attention over listed blocks of unpaged keys, with a bundle of metadata tensors.
#include <cmath>
#include <numeric>

#include "harness/cases/lengths.hpp"
#include "harness/operators/attention/expectation.hpp"
#include "harness/operators/attention/patterns.hpp"
#include "harness/operators/block_sparse_attention/inputs.hpp"
#include "harness/operators/common/pool_layout.hpp"

namespace kvgate::harness {
namespace {

struct ListNames {
  const char* counts;
  const char* indices;
  const char* order;
};
constexpr ListNames mask_list{"mask_block_cnt", "mask_block_idx", "dq_write_order"};
constexpr ListNames full_list{"full_block_cnt", "full_block_idx", "dq_write_order_full"};

Description describe_block_sparse_attention() {
  using enum TensorRole;
  Description description{
      .name = "block_sparse_attention",
      .axes = {batch_axis(),
               integer_axis(AxisRole::length, "len", "1024", {1, max_length}, "keys per request"),
               tokens_axis(false), heads_axis("32"), kv_heads_axis(), dim_axis(8),
               choice_axis(AxisRole::format, "kv", {"bf16", "fp16"}, "format of q, K and V"),
               scale_axis(),
               integer_axis(AxisRole::tile, "q_block", "128", {1, 4096}, "queries in a block"),
               integer_axis(AxisRole::tile, "kv_block", "128", {1, 4096}, "keys in a block"),
               integer_axis(AxisRole::data, "density", "50", {0, 100},
                            "percentage of the blocks that are listed"),
               choice_axis(AxisRole::option, "bundle", {"mask", "full", "ordered"},
                           "the mask list; with the full list; with both and their write orders"),
               choice_axis(AxisRole::option, "broadcast", {"none", "batch", "heads", "both"},
                           "axes of the bundle that have size 1"),
               views_axis(), attention_data_axis()},
      .tensors = {{input, "k", "batch len kv_heads dim"}, {input, "v", "batch len kv_heads dim"}},
      .features = {{"fp16", {{"kv", "fp16"}}},
                   {"full_blocks", {{"bundle", "full"}}},
                   {"write_order", {{"bundle", "ordered"}}},
                   {"broadcast_blocks", {{"broadcast", "both"}}}}};
  describe_queries(description);
  for (const auto& [names, when] : {std::pair{mask_list, ""}, {full_list, "full_blocks"}}) {
    const std::string rows = "batch heads tokens/q_block";
    description.tensors.insert(description.tensors.end(),
                               {{metadata, names.counts, rows, when},
                                {index, names.indices, rows + " len/kv_block", when, "k"},
                                {metadata, names.order, rows + " len/kv_block", "write_order"}});
  }
  return description;
}

Queries queries_of(const Case& c) {
  const Index dim = c.integer("dim");
  return {c, {c.integer("kv_heads"), dim, dim, 1 / std::sqrt(dim)}};
}

// [B, Hq, M, Nb]
Shape bundle_shape(const Case& c) {
  const std::string& broadcast = c.text("broadcast");
  return {broadcast == "batch" || broadcast == "both" ? 1 : c.integer("batch"),
          broadcast == "heads" || broadcast == "both" ? 1 : c.integer("heads"),
          ceil_div(c.integer("tokens"), c.integer("q_block")),
          ceil_div(c.integer("len"), c.integer("kv_block"))};
}

void lay_out_list(Problem& problem, const ListNames& names, const Case& c) {
  const Shape shape = bundle_shape(c);
  problem.add(names.counts, Role::metadata, KVGATE_I32, {shape[0], shape[1], shape[2]});
  problem.add(names.indices, Role::metadata, KVGATE_I32, shape);
  if (c.text("bundle") == "ordered") problem.add(names.order, Role::metadata, KVGATE_I32, shape);
}

void fill_list(const Problem& problem, const ListNames& names, std::initializer_list<Index> at,
               const std::vector<Index>& blocks) {
  if (problem.find(names.counts) == nullptr) return;
  *problem.data<std::int32_t>(problem.tensor(names.counts), at) = std::ssize(blocks);
  std::ranges::copy(blocks, problem.data<std::int32_t>(problem.tensor(names.indices), at));
  if (const Tensor* order = problem.find(names.order)) {
    std::fill_n(problem.data<std::int32_t>(*order, at), blocks.size(), at.begin()[2]);
  }
}

void fill_bundle(const Case& c, const Problem& problem) {
  for (const Tensor& tensor : problem.tensors) {
    if (tensor.dtype == KVGATE_I32) Poison::for_indices(unused_of(c), 0).fill(problem, tensor);
  }
  const Shape shape = bundle_shape(c);
  const Index density = c.integer("density");
  const bool has_full = problem.uses("full_blocks");
  const RandomStream all(c.integer("seed"), "blocks");
  for (Index i = 0; i < shape[0] * shape[1] * shape[2]; ++i) {
    const std::initializer_list<Index> at{i / shape[2] / shape[1], i / shape[2] % shape[1],
                                          i % shape[2]};
    const RandomStream stream = all[at.begin()[0]][at.begin()[1]][at.begin()[2]];
    std::vector<Index> blocks(shape[3]);
    std::iota(blocks.begin(), blocks.end(), 0);
    shuffle(blocks, stream);
    std::vector<Index> masked;
    std::vector<Index> full;
    for (const Index block : blocks) {
      if (stream[block].below(100) >= density) continue;
      (has_full && stream[block].below(2, 1) == 0 ? full : masked).push_back(block);
    }
    fill_list(problem, mask_list, at, masked);
    fill_list(problem, full_list, at, full);
  }
}

void fill_keys(const CacheData& cache) {
  const CacheView& view = cache.view();
#pragma omp parallel for if (std::ssize(view.buffer) > least_threaded_work)
  for (Index i = 0; i < view.pages * view.page_size; ++i) {
    const CacheRow row{i / view.page_size, i % view.page_size};
    cache.write(row, row.page, row.token);
  }
}

class BlockSparseAttention final : public Operator {
 public:
  BlockSparseAttention() : Operator(describe_block_sparse_attention()) {}

  std::string why_invalid(const Case& c) const override {
    if (auto why = why_queries_invalid(c, queries_of(c)); !why.empty()) return why;
    const Shape bundle = bundle_shape(c);
    const double keys = c.real("batch") * c.real("len") * c.real("kv_heads") * c.real("dim");
    const double entries = static_cast<double>(bundle[0] * bundle[1] * bundle[2]) * bundle[3];
    return why_too_large("K, V and the block lists", 4 * keys + 16 * entries);
  }

  std::vector<std::vector<Pairs>> edges(const Case& c) const override {
    const auto around = [&](const char* size, Index step) {
      return std::to_string(c.integer(size) + step);
    };
    const Pairs alone{{"batch", "1"}};
    return {{alone, {{"len", around("kv_block", 1)}}, {{"density", "100"}}},
            {alone, {{"len", around("kv_block", -1)}}, {{"tokens", around("q_block", 1)}}},
            {alone, {{"density", "0"}}}};
  }

  Problem lay_out(const Case& c, const Conventions& conventions) const override {
    const Queries queries = queries_of(c);
    Problem problem{.op = name(), .pattern = c.text("data")};
    lay_out_queries(problem, queries, conventions);
    const Shape keys{queries.batch(), c.integer("len"), c.integer("kv_heads"), c.integer("dim")};
    const double density = c.real("density") / 100;
    for (const char* cache : {"k", "v"}) {
      problem.work.bytes += density * problem.add(cache, Role::data, queries.dtype, keys).span();
    }
    // The causal rule may hide every key of the newest tokens.
    const Index seen = std::max<Index>(keys[1] - c.integer("tokens"), 0);
    problem.work.flops = 4 * density * seen * problem.tensor("q").elements();

    lay_out_list(problem, mask_list, c);
    if (!c.is_default("bundle")) {
      lay_out_list(problem, full_list, c);
      problem.features.insert("full_blocks");
    }
    if (c.text("bundle") == "ordered") problem.features.insert("write_order");
    if (!c.is_default("broadcast")) problem.features.insert("broadcast_blocks");
    for (const char* scalar : {"q_block", "kv_block"}) problem.scalars[scalar] = c.integer(scalar);
    return problem;
  }

  void fill(const Case& c, const Problem& problem) const override {
    const Queries queries = queries_of(c);
    const AttentionPattern& pattern = attention_pattern(c);
    const Origin origin{c.integer("seed")};
    const CacheData k(problem, "k", origin, pattern.k);
    fill_keys(k);
    fill_keys(CacheData(problem, "v", origin, pattern.v));
    fill_bundle(c, problem);

    const Index length = c.integer("len");
    const Index tokens = c.integer("tokens");
    const Index block = c.integer("kv_block");
    const auto target = [&](const QueryRow& row) {
      const KeyEdges edges{length, 0, length - tokens + row.token, tokens, block};
      return k.source(row.request, aimed_key(pattern.aim, edges, row, origin.seed),
                      row.head / (queries.heads / queries.shape.kv_heads));
    };
    fill_queries(c, problem, queries, {pattern, k, target});
  }

  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration& declaration,
                                      double max_flops) const override {
    return expect_attention(problem, read_inputs<BlockInputs>, declaration, max_flops);
  }
};

const bool registered = Operators::add(std::make_unique<BlockSparseAttention>());

}  // namespace
}  // namespace kvgate::harness
