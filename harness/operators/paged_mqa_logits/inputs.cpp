#include "harness/operators/paged_mqa_logits/inputs.hpp"

#include "harness/core/error.hpp"

namespace kvgate::harness {

LogitsInputs::LogitsInputs(const Problem& problem)
    : problem_(problem),
      cache_(cache_view(problem, "kv_cache")),
      table_(problem, cache_),
      tokens_(problem.tensor("q").shape[1]) {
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
  query.q.resize(q.shape[2] * q.shape[3]);
  ref::load_row(format_of(q.dtype), problem_.data(q, {request, token}), query.q);
  query.load_key = [this, request](Index key, std::span<double> to) {
    const CacheRow at = table_.row(request, key);
    cache_.read_stored(at, to);
    return ref::load(Format::fp32, cache_.scale_at(at));
  };
  return query;
}

}  // namespace kvgate::harness
