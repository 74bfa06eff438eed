// Normalises and rotates q and K of the newest tokens, and writes K and V into a paged cache.
#include <algorithm>

#include "harness/cases/lengths.hpp"
#include "harness/operators/attention/queries.hpp"
#include "harness/operators/common/pool_layout.hpp"
#include "harness/operators/kv_append/new_tokens.hpp"
#include "harness/operators/norm_rope_append/expectation.hpp"
#include "harness/tensors/poison.hpp"
#include "harness/tensors/random.hpp"

namespace kvgate::harness {
namespace {

// A token's position is up to this much past its place in the request, and never equal to it.
constexpr Index most_shift = 5;

Description describe_norm_rope_append() {
  using enum TensorRole;
  auto formats = cache_format_names(CacheKind::heads);
  std::erase_if(formats, [](const auto& name) {
    return find_cache_format(CacheKind::heads, name)->packed();
  });
  Description description{
      .name = "norm_rope_append",
      .axes = {batch_axis(), len_axis(), tokens_axis(false), heads_axis("32"), kv_heads_axis(),
               dim_axis(2),
               integer_axis(AxisRole::size, "rotary", "all", {2, 1024, 2},
                            "first values of a head that turn", {"all"}),
               choice_axis(AxisRole::option, "pairs", {"halves", "neighbours"},
                           "values that turn together, as in NeoX or GPT-J"),
               choice_axis(AxisRole::option, "norm", {"rms", "gemma", "none"},
                           "of q and K; gemma adds 1 to the weights"),
               page_axis("16"),
               choice_axis(AxisRole::format, "kv", formats, "format of the cache; fp8 is E4M3"),
               choice_axis(AxisRole::format, "q", {"auto", "fp16"},
                           "format of qkv, as that of q in attention"),
               scales_axis(), skipped_slots_axis(), cache_axis_of({CacheKind::heads}),
               choice_axis(AxisRole::layout, "views", {"contiguous", "gapped"},
                           "whether rows of qkv have gaps")
                   .spread_by("gapped"),
               order_axis(), capacity_axis(), new_data_axis()},
      .tensors = {{input, "qkv", "batch*tokens row"},
                  {input, "q_weight", "dim", "qk_norm"},
                  {input, "k_weight", "dim", "qk_norm"},
                  {input, "cos_sin", "positions rotary"},
                  {index, "positions", "batch*tokens", "", "cos_sin"},
                  {index, "slots", "batch*tokens", "", "k_cache"},
                  {output, "q_out", "batch*tokens heads dim"}},
      .features = {{"qk_norm", {{"norm", "rms"}}},
                   {"unit_offset", {{"norm", "gemma"}}},
                   {"partial_rope", {{"rotary", "32"}}},
                   {"neighbour_pairs", {{"pairs", "neighbours"}}},
                   {"head_scales", {{"kv", "fp8"}, {"scales", "head"}}},
                   {"strided_new", {{"views", "gapped"}}}},
      .keys = {"arithmetic"}};
  describe_pools(description, CacheKind::heads, state);
  description.drop_unreachable();
  return description;
}

Index rotary_of(const Case& c) { return c.integer(c.is_default("rotary") ? "dim" : "rotary"); }

// A point on the unit circle for each pair, in values that BF16 and FP16 both hold, so that a
// kernel may keep the table in either.
void fill_angles(const Problem& problem, Index position, Index seed) {
  const Tensor& table = problem.tensor("cos_sin");
  const RandomStream stream = RandomStream(seed, table.name)[position];
  const Index half = table.shape[1] / 2;
  auto* row = problem.data<float>(table, {position});
  for (Index pair = 0; pair < half; ++pair) {
    const double t = static_cast<double>(stream.below(4096, 2 * pair) - 2048) / 2048;
    const double sign = stream.below(2, 2 * pair + 1) == 0 ? 1 : -1;
    row[pair] = static_cast<float>(ref::round_to(Format::bf16, sign * (1 - t * t) / (1 + t * t)));
    row[half + pair] = static_cast<float>(ref::round_to(Format::bf16, 2 * t / (1 + t * t)));
  }
}

void fill_positions(const Case& c, const Problem& problem, const Paging& paging) {
  Poison::for_input(unused_of(c), Format::fp32).fill(problem, problem.tensor("cos_sin"));
  auto* position = problem.data<Index>(problem.tensor("positions"));
  const Index tokens = c.integer("tokens");
  for (Index request = 0; request < paging.batch(); ++request) {
    for (Index at = paging.lengths[request] - tokens; at < paging.lengths[request]; ++at) {
      *position = at < 0 ? 0 : at + 1 + request % most_shift;
      fill_angles(problem, *position++, paging.seed);
    }
  }
}

void fill_norm_weight(const Problem& problem, const Tensor& weight, Index seed) {
  const RandomStream stream(seed, weight.name);
  const double mean = problem.uses("unit_offset") ? 0 : 1;
  for (Index d = 0; d < weight.shape[0]; ++d) {
    ref::store(format_of(weight.dtype), mean + 0.3 * stream.normal(d), problem.data(weight, {d}));
  }
}

class NormRopeAppend final : public Operator {
 public:
  NormRopeAppend() : Operator(describe_norm_rope_append()) {}

  std::string why_invalid(const Case& c) const override {
    if (auto why = why_pool_invalid(c, CacheKind::heads); !why.empty()) return why;
    if (!c.is_default("rotary") && rotary_of(c) >= c.integer("dim")) {
      return fmt::format("rotary={} is not less than dim={}", rotary_of(c), c.text("dim"));
    }
    if (c.text("q") == "fp16" && holds_bf16(c)) return "q=fp16 does not go with kv=bf16";
    const Paging paging(c);
    const double row = (c.real("heads") + c.real("kv_heads")) * c.real("dim");
    auto why = why_too_large("the new tokens", 4 * c.real("batch") * c.real("tokens") * row);
    return why.empty() ? paging.why_invalid(pool_of(c, CacheKind::heads, paging).token_bytes) : why;
  }

  Problem lay_out(const Case& c, const Conventions& conventions) const override {
    const Paging paging(c);
    const PoolShape pool = pool_of(c, CacheKind::heads, paging);
    const Index rows = paging.batch() * c.integer("tokens");
    const Index dim = c.integer("dim");
    const Index width = (c.integer("heads") + 2 * c.integer("kv_heads")) * dim;
    const kvgate_dtype dtype =
        c.text("q") == "fp16" || c.text("kv") == "fp16" ? KVGATE_F16 : KVGATE_BF16;
    Problem problem{.op = name()};
    problem.add("qkv", Role::data, dtype, {rows, width},
                {width + (c.is_default("views") ? 0 : 24), 1});
    if (c.text("norm") != "none") {
      for (const char* weight : {"q_weight", "k_weight"})
        problem.add(weight, Role::data, dtype, {dim});
      problem.scalars["eps"] = double{1e-6F};
    }
    problem.add("cos_sin", Role::data, KVGATE_F32, {paging.longest + most_shift, rotary_of(c)});
    for (const char* indices : {"positions", "slots"})
      problem.add(indices, Role::metadata, KVGATE_I64, {rows});
    const Index q_bytes =
        problem.add("q_out", Role::output, dtype, {rows, c.integer("heads"), dim}).span();
    lay_out_pools(problem, pool, paging,
                  {conventions.declaration, c.is_default("scales") ? 1 : c.integer("kv_heads"),
                   Role::output});
    for (const auto& [feature, used] : std::initializer_list<std::pair<const char*, bool>>{
             {"fp16", dtype == KVGATE_F16},
             {"qk_norm", c.text("norm") != "none"},
             {"unit_offset", c.text("norm") == "gemma"},
             {"partial_rope", !c.is_default("rotary")},
             {"neighbour_pairs", !c.is_default("pairs")},
             {"head_scales", !c.is_default("scales")},
             {"strided_new", !c.is_default("views")}}) {
      if (used) problem.features.insert(feature);
    }
    problem.work.bytes =
        static_cast<double>(q_bytes + rows * (2 * width + 4 * rotary_of(c) + pool.token_bytes));
    return problem;
  }

  void fill(const Case& c, const Problem& problem) const override {
    const Paging paging(c);
    const Tensor& q = problem.tensor("q_out");
    Poison::for_output(unused_of(c), format_of(q.dtype)).fill(problem, q);
    fill_new_tokens(c, problem, problem.tensor("qkv"));
    fill_caches_and_slots(c, problem, pool_of(c, CacheKind::heads, paging), paging);
    fill_positions(c, problem, paging);
    for (const char* name : {"q_weight", "k_weight"}) {
      if (const Tensor* weight = problem.find(name))
        fill_norm_weight(problem, *weight, paging.seed);
    }
  }

  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration& declaration,
                                      double) const override {
    return expect_norm_rope(problem, declaration);
  }
};

const bool registered = Operators::add(std::make_unique<NormRopeAppend>());

}  // namespace
}  // namespace kvgate::harness
