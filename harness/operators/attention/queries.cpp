#include "harness/operators/attention/queries.hpp"

#include <algorithm>
#include <numeric>

#include "harness/core/hash.hpp"
#include "harness/operators/common/pool_layout.hpp"
#include "harness/tensors/elements.hpp"
#include "references/attention.hpp"

namespace kvgate::harness {
namespace {

constexpr Index token_limit = Index{1} << 17;
constexpr std::string_view upto = "upto-";

std::vector<Index> token_numbers(const std::string& text) {
  const bool drawn = text.starts_with(upto);
  std::vector<Index> numbers;
  for (const auto& part : split(text.substr(drawn ? upto.size() : 0), ':')) {
    numbers.push_back(parse_integer(part).value_or(-1));
  }
  if (numbers.empty() || (drawn && numbers.size() > 1) || numbers.front() < 1 ||
      std::ranges::min(numbers) < 0 || std::ranges::max(numbers) > token_limit) {
    throw BadInput("expected 1 to {} tokens, as in 4, upto-4 or 1:0:129; got '{}'", token_limit,
                   text);
  }
  return numbers;
}

std::string canonical_tokens(const std::string& text) {
  std::vector<std::string> parts;
  for (const Index number : token_numbers(text)) parts.push_back(std::to_string(number));
  return std::string(text.starts_with(upto) ? upto : "") + join(parts, ":");
}

bool q_is(const Case& c, std::string_view format) { return c.has("q") && c.text("q") == format; }

kvgate_dtype q_dtype(const Case& c) {
  if (q_is(c, "fp8")) return kv_dtype(c.text("kv"));
  return q_is(c, "fp16") || c.text("kv") == "fp16" ? KVGATE_F16 : KVGATE_BF16;
}

Shape view_strides(const Queries& queries, const Shape& shape, kvgate_dtype dtype) {
  if (queries.views == "contiguous") return {};
  const Index step = 16 / element_bytes(dtype);
  const bool gapped = queries.views == "gapped";
  const Index head = round_up(shape[3], step) + (gapped ? step : 0);
  // A fused tensor holds each token's K and V after its Q.
  const Index token = gapped ? shape[2] * head + 3 * step : (shape[2] + 2) * head;
  Shape strides{shape[1] * token + (gapped ? 5 * step : 0), token, head, 1};
  for (std::size_t axis = 0; gapped && axis < 3; ++axis) {
    if (shape[axis] == 1) strides[axis] = 3;
  }
  return strides;
}

}  // namespace

Axis tokens_axis(bool ragged) {
  if (!ragged)
    return integer_axis(AxisRole::tokens, "tokens", "1", {1, token_limit},
                        "query tokens per request");
  return {AxisRole::tokens, "tokens", "1",
          "query tokens per request; upto-N and 1:0:129 pack unequal counts", canonical_tokens};
}

std::vector<Index> request_tokens(const Case& c) {
  const std::string& text = c.text("tokens");
  const Index batch = c.integer("batch");
  const auto numbers = token_numbers(text);
  std::vector<Index> tokens(batch);
  for (Index i = 0; i < batch; ++i) {
    const Index n = numbers[i % std::ssize(numbers)];
    const auto draw = static_cast<Index>(mix(hash_text("tokens") + n, i) >> 1);
    tokens[i] = i > 0 && text.starts_with(upto) ? draw % (n + 1) : n;
  }
  return tokens;
}

Axis heads_axis(const std::string& fallback) {
  return integer_axis(AxisRole::heads, "heads", fallback, {1, 1024}, "query heads");
}

Axis q_axis() {
  return choice_axis(AxisRole::format, "q", {"auto", "fp16", "fp8"},
                     "format of q; auto is that of a 16-bit cache, and otherwise BF16");
}

Axis splits_axis() {
  return integer_axis(AxisRole::schedule, "splits", "auto", {1, ref::most_splits},
                      "parts of each row's keys", {"auto"});
}

Axis scale_axis() {
  return real_axis(AxisRole::option, "scale", "auto", 0.001, 16,
                   "softmax scale; auto is what models use", {"auto"});
}

Axis switch_axis(std::string name, std::string help) {
  return choice_axis(AxisRole::option, std::move(name), {"off", "on"}, std::move(help));
}

Axis sinks_axis() { return switch_axis("sinks", "a logit per head that joins the denominator"); }

Axis mask_axis() {
  return choice_axis(AxisRole::option, "mask", {"causal", "tree", "full"},
                     "which new tokens each new token sees");
}

Axis views_axis() {
  return choice_axis(AxisRole::layout, "views", {"contiguous", "fused", "gapped"},
                     "strides of q and out")
      .spread_by("gapped");
}

void describe_queries(Description& description) {
  using enum TensorRole;
  description.tensors.insert(description.tensors.begin(),
                             {{input, "q", "batch tokens heads dim"},
                              {output, "out", "batch tokens heads v_dim"},
                              {output,
                               "lse",
                               "batch tokens heads",
                               "lse",
                               "",
                               {"lse_base", "lse_empty", "lse_sink", "lse_alibi"}}});
  auto& features = description.features;
  features.insert(features.end(),
                  {{"multi_token", {{"tokens", "3"}}}, {"strided_q", {{"views", "gapped"}}}});
  description.keys.insert(description.keys.end(),
                          {"lse_base", "lse_empty", "lse_layout", "lse_sink", "lse_alibi",
                           "arithmetic", "scores", "q_scaling", "dequantise", "probabilities",
                           "prescale", "normaliser", "partials", "split_tile", "exp"});
}

void describe_cached_queries(Description& description, CacheKind kind) {
  describe_queries(description);
  description.tensors.push_back({TensorRole::parameter, "q_scale", "scales", "q_fp8"});
  describe_pools(description, kind, TensorRole::input);
  auto& features = description.features;
  features.insert(features.end(),
                  {{"q_fp8", {{"kv", "fp8"}, {"q", "fp8"}}}, {"splits", {{"splits", "3"}}}});
  description.long_row = {{{"tokens", "1"}, {"mask", "causal"}},
                          {{"heads", "8"}, {"kv_heads", "1"}},
                          {{"splits", "auto"}},
                          {{"window", "none"}},
                          {{"chunk", "none"}},
                          {{"selected", "all"}},
                          {{"data", "normal"}},
                          {{"capacity", "exact"}},
                          {{"k", std::to_string(long_row_length)}}};
}

Queries::Queries(const Case& c, const HeadShape& shape)
    : shape(shape),
      tokens(request_tokens(c)),
      ragged(!parse_integer(c.text("tokens"))),
      heads(c.integer("heads")),
      dtype(q_dtype(c)),
      views(c.text("views")),
      // A kernel takes it as a float.
      scale(static_cast<float>(c.is_default("scale") ? shape.usual_scale : c.real("scale"))) {}

Index Queries::most_tokens() const { return std::ranges::max(tokens); }
Index Queries::all_tokens() const { return std::reduce(tokens.begin(), tokens.end()); }

std::string why_queries_invalid(const Case& c, const Queries& queries) {
  const std::string& kv = c.text("kv");
  const bool packed = is_packed(c);
  if (q_is(c, "fp8") && (packed || !queries.fp8())) {
    return fmt::format("q=fp8 needs a plain FP8 cache, got kv={}", kv);
  }
  if (q_is(c, "fp16") && holds_bf16(c)) {
    return fmt::format("q=fp16 does not go with kv={}, which holds BF16", kv);
  }
  if (queries.heads % queries.shape.kv_heads != 0) {
    return fmt::format("kv_heads={} does not divide heads={}", queries.shape.kv_heads,
                       queries.heads);
  }
  if (queries.all_tokens() > std::numeric_limits<std::int32_t>::max()) {
    return fmt::format("{} query tokens do not fit in int32", queries.all_tokens());
  }
  return "";
}

void lay_out_queries(Problem& problem, const Queries& queries, const Conventions& conventions,
                     Index scales) {
  const Index outer = queries.ragged ? 1 : queries.batch();
  const Index inner = queries.all_tokens() / outer;
  const auto add = [&](const char* name, Role role, kvgate_dtype dtype, Index dim) {
    const Shape shape{outer, inner, queries.heads, dim};
    const Tensor& added =
        problem.add(name, role, dtype, shape, view_strides(queries, shape, dtype));
    problem.work.bytes += static_cast<double>(added.elements() * element_bytes(dtype));
  };
  add("q", Role::data, queries.dtype, queries.shape.qk_dim);
  add("out", Role::output, queries.out_dtype(), queries.shape.v_dim);
  if (conventions.lse) {
    const bool by_head = conventions.declaration.text("lse_layout") == "head_token";
    problem.add("lse", Role::output, KVGATE_F32, {outer, inner, queries.heads},
                by_head ? Shape{inner * queries.heads, 1, inner} : Shape{});
  }
  if (queries.fp8()) {
    problem.add("q_scale", Role::parameter, KVGATE_F32, {scales});
    problem.features.insert("q_fp8");
    problem.work.fp8_products = true;
  }
  if (queries.ragged) {
    problem.add("q_indptr", Role::metadata, KVGATE_I32, {queries.batch() + 1});
    problem.scalars["max_q_tokens"] = queries.most_tokens();
    problem.features.insert("ragged_q");
  }
  if (queries.dtype == KVGATE_F16) problem.features.insert("fp16");
  if (queries.most_tokens() > 1) problem.features.insert("multi_token");
  if (queries.views != "contiguous") problem.features.insert("strided_q");
  problem.scalars["scale"] = queries.scale;
}

void lay_out_splits(Problem& problem, const Case& c) {
  problem.scalars["splits"] = c.is_default("splits") ? Index{0} : c.integer("splits");
  if (!c.is_default("splits")) problem.features.insert("splits");
}

void fill_q_indptr(const Problem& problem, const Queries& queries) {
  if (!queries.ragged) return;
  auto* indptr = problem.data<std::int32_t>(problem.tensor("q_indptr"));
  indptr[0] = 0;
  std::partial_sum(queries.tokens.begin(), queries.tokens.end(), indptr + 1);
}

QueryIndex::QueryIndex(const Problem& problem)
    : packed_(problem.uses("ragged_q")), has_tokens_(problem.tensor("out").shape.size() == 4) {
  const Shape& shape = problem.tensor("out").shape;
  heads_ = shape[shape.size() - 2];
  if (!packed_) {
    const Index tokens = has_tokens_ ? shape[1] : 1;
    for (Index request = 0; request <= shape[0]; ++request) starts_.push_back(request * tokens);
    return;
  }
  const Tensor& indptr = problem.tensor("q_indptr");
  const auto* starts = problem.data<std::int32_t>(indptr);
  starts_.assign(starts, starts + indptr.shape[0]);
  if (starts_.empty() || starts_.front() != 0 || starts_.back() != shape[1]) {
    throw BadInput("q_indptr: expected it to run from 0 to the {} tokens of q", shape[1]);
  }
  const Index most = problem.integer("max_q_tokens");
  for (Index request = 0; request < batch(); ++request) {
    if (tokens(request) >= 0 && tokens(request) <= most) continue;
    throw BadInput("q_indptr: expected 0 to {} tokens for request {}, got {}", most, request,
                   tokens(request));
  }
}

QueryRow QueryIndex::row(Index number) const {
  const Index token = number / heads_;
  const Index request = std::ranges::upper_bound(starts_, token) - starts_.begin() - 1;
  return {request, token - starts_[request], number % heads_};
}

std::byte* QueryIndex::data(const Problem& problem, const Tensor& tensor,
                            const QueryRow& row) const {
  if (!has_tokens_) return problem.data(tensor, {row.request, row.head});
  if (packed_) return problem.data(tensor, {0, starts_[row.request] + row.token, row.head});
  return problem.data(tensor, {row.request, row.token, row.head});
}

std::vector<double> QueryIndex::read(const Problem& problem, const Tensor& tensor,
                                     const QueryRow& row, double scale) const {
  std::vector<double> values(tensor.shape.back());
  ref::load_row(format_of(tensor.dtype), data(problem, tensor, row), values, scale);
  return values;
}

}  // namespace kvgate::harness
