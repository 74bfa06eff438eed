#include "harness/operators/attention/inputs.hpp"
#include "harness/cases/arithmetic.hpp"
#include "harness/operators/attention/masks.hpp"

namespace kvgate::harness {
namespace {

ref::Attention::Load loader(const CacheView& view, const CacheView& extra, const KeyList& list,
                            Index side, Index head) {
  return [&view, &extra, find = list.row, side, head](Index key, std::span<double> to) {
    CacheRow row = find(key, side);
    row.head = head;
    (row.extra ? extra : view).read(row, to);
  };
}

}  // namespace

CachedInputs::CachedInputs(const Problem& problem, const std::string& k, const std::string& v)
    : AttentionInputs(problem), k_(cache_view(problem, k)), v_(cache_view(problem, v)) {
  if (problem.uses("extra_pool")) extra_ = cache_view(problem, "extra_" + k);
}

ref::Arithmetic CachedInputs::arithmetic(const Declaration& declaration) const {
  return arithmetic_of(declaration, format_of(problem().tensor("out").dtype),
                       is_fp8(k_.format) ? k_.format : extra_.format);
}

ref::Query CachedInputs::query(const QueryRow& row, const KeyList& list) const {
  const double scale = head_parameter(problem(), "q_scale", row.head / group(), 1);
  ref::Query query{.q = index().read(problem(), problem().tensor("q"), row, scale),
                   .position = list.position(row.token),
                   .slope = head_parameter(problem(), "alibi_slopes", row.head, 0),
                   .sink = head_parameter(problem(), "sinks", row.head, -ref::infinity)};
  if (const Tensor* mask = problem().find("tree_mask")) {
    const auto* seen = problem().data<std::uint8_t>(*mask, {row.request, row.token});
    query.tree.assign(seen, seen + index().tokens(row.request));
  }
  return query;
}

ref::Attention CachedInputs::attention(std::span<const QueryRow> rows) const {
  return attention(rows, list(rows.front()), rows.front().head / group());
}

ref::Attention CachedInputs::attention(std::span<const QueryRow> rows, const KeyList& list,
                                       Index kv_head) const {
  const Problem& given = problem();
  ref::Attention attention{
      .keys = list.keys,
      .v_dim = given.tensor("out").shape.back(),
      .load_key = loader(k_, extra_, list, 0, kv_head),
      .load_value = loader(v_, extra_, list, 1, kv_head),
      .scale = given.real("scale"),
      .softcap = given.uses("softcap") ? given.real("softcap") : 0,
      .horizon = horizon_of(given),
      // A bias or a sink makes the probabilities unequal or inexact.
      .census = given.pattern == "census" && !given.uses("alibi") && !given.uses("sinks"),
      .jumps = list.jumps};
  for (const QueryRow& row : rows) attention.queries.push_back(query(row, list));
  return attention;
}

}  // namespace kvgate::harness
