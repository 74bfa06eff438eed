#include "harness/operators/paged_mqa_logits/inputs.hpp"

#include <algorithm>

#include "harness/core/error.hpp"

namespace kvgate::harness {

std::optional<CacheView> scaled_queries(const Problem& problem) {
  if (problem.find("q_scale") == nullptr) return std::nullopt;
  const Tensor& q = problem.tensor("q");
  CacheView view = cache_view(problem, "kv_cache");
  view.buffer = {problem.data(q), static_cast<std::size_t>(q.span())};
  view.offset = 0;
  view.page_stride = q.strides[0];
  view.token_stride = q.strides[1];
  view.head_stride = q.strides[2];
  return view;
}

LogitsInputs::LogitsInputs(const Problem& problem)
    : problem_(problem),
      cache_(cache_view(problem, "kv_cache")),
      table_(problem, cache_),
      tokens_(problem.tensor("q").shape[1]) {
  if (const Tensor* tensor = problem.find("request_ids")) {
    const std::span ids(problem.data<std::int32_t>(*tensor), tensor->shape[0]);
    if (!std::ranges::is_sorted(ids) || ids.front() < 0)
      throw BadInput("request_ids: expected numbers from 0 up that never fall");
  }
  const Index columns = problem.tensor("logits").shape.back();
  for (Index request = 0; request < table_.batch(); ++request) {
    if (table_.length(request) <= columns) continue;
    throw BadInput("lengths: expected at most the {} columns of logits for request {}, got {}",
                   columns, request, table_.length(request));
  }
}

Index LogitsInputs::length(Index row) const {
  return *problem_.data<std::int32_t>(problem_.tensor("lengths"), {row / tokens_, row % tokens_});
}

ref::MqaLogits LogitsInputs::query(Index row) const {
  const Index request = row / tokens_;
  const Index token = row % tokens_;
  ref::MqaLogits query{.weights = read_row(problem_, problem_.tensor("weights"), {request, token}),
                       .exact = problem_.pattern == "exact"};
  const Tensor& q = problem_.tensor("q");
  query.q.resize(q.shape[2] * cache_.values);
  if (const auto scaled = scaled_queries(problem_)) {
    for (Index head = 0; head < q.shape[2]; ++head) {
      const auto values = std::span(query.q).subspan(head * cache_.values, cache_.values);
      const std::byte* scales = problem_.data(problem_.tensor("q_scale"), {request, token, head});
      scaled->read_stored({request, token, head}, values);
      for (Index d = 0; d < cache_.values; ++d)
        values[d] *= ref::load(Format::ue8m0, scales + d / cache_.group);
    }
    query.load_key = [this, request](Index key, std::span<double> to) {
      cache_.read(table_.row(request, key), to);
      return 1.0;
    };
    return query;
  }
  ref::load_row(format_of(q.dtype), problem_.data(q, {request, token}), query.q);
  query.load_key = [this, request](Index key, std::span<double> to) {
    const CacheRow at = table_.row(request, key);
    cache_.read_stored(at, to);
    return ref::load(Format::fp32, cache_.scale_at(at));
  };
  return query;
}

}  // namespace kvgate::harness
