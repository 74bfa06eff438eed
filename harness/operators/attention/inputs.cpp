#include "harness/operators/attention/inputs.hpp"

namespace kvgate::harness {
namespace {

ref::Attention::Load loader(const CacheView& view, const KeyList& list, Index side, Index head) {
  return [&view, find = list.row, side, head](Index key, std::span<double> to) {
    CacheRow row = find(key, side);
    row.head = head;
    view.read(row, to);
  };
}

}  // namespace

AttentionInputs::AttentionInputs(const Problem& problem, ReadKeyLists read)
    : problem_(problem), index_(problem), lists_(read(problem)) {}

ref::Query AttentionInputs::query(const QueryRow& row, const KeyList& list) const {
  const double scale = head_parameter(problem_, "q_scale", kv_head(row.head), 1);
  ref::Query query{.q = index_.read(problem_, problem_.tensor("q"), row, scale),
                   .position = list.position(row.token),
                   .slope = head_parameter(problem_, "alibi_slopes", row.head, 0),
                   .sink = head_parameter(problem_, "sinks", row.head, -ref::infinity)};
  if (const Tensor* mask = problem_.find("tree_mask")) {
    const auto* seen = problem_.data<std::uint8_t>(*mask, {row.request, row.token});
    query.tree.assign(seen, seen + index_.tokens(row.request));
  }
  return query;
}

ref::Attention AttentionInputs::attention(std::span<const QueryRow> rows) const {
  const KeyList list = lists_.find(rows.front());
  const Index head = kv_head(rows.front().head);
  ref::Attention attention{
      .keys = list.keys,
      .v_dim = problem_.tensor("out").shape.back(),
      .load_key = loader(lists_.k, list, 0, head),
      .load_value = loader(lists_.v, list, 1, head),
      .scale = problem_.real("scale"),
      .softcap = problem_.uses("softcap") ? problem_.real("softcap") : 0,
      .window = problem_.uses("window") ? problem_.integer("window") : 0,
      // A bias or a sink makes the probabilities unequal or inexact.
      .census = problem_.pattern == "census" && !problem_.uses("alibi") && !problem_.uses("sinks")};
  for (const QueryRow& row : rows) attention.queries.push_back(query(row, list));
  return attention;
}

}  // namespace kvgate::harness
