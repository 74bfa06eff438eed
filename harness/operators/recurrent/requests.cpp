#include "harness/operators/recurrent/requests.hpp"

#include <algorithm>

#include "harness/core/error.hpp"
#include "harness/tensors/elements.hpp"

namespace kvgate::harness {
namespace {

void require_distinct_slots(const Problem& problem) {
  const Tensor& slots = problem.tensor("slots");
  const auto* entries = problem.data<std::int32_t>(slots);
  std::vector<Index> named(entries, entries + slots.elements());
  std::ranges::sort(named);
  const Index pool = problem.tensor("state_cache").shape[0];
  if (named.front() < -1 || named.back() >= pool) {
    throw BadInput("slots: expected -1 or a slot below {}, got {}", pool,
                   named.front() < -1 ? named.front() : named.back());
  }
  const auto twice = std::adjacent_find(std::ranges::upper_bound(named, 0), named.end());
  if (twice != named.end()) throw BadInput("slots: slot {} is listed twice", *twice);
}

}  // namespace

std::vector<StateRequest> read_requests(const Problem& problem) {
  require_distinct_slots(problem);
  const Tensor& slots = problem.tensor("slots");
  const Index all_tokens = problem.tensor("out").shape[1];
  const Tensor* starts = problem.find("q_indptr");
  const Tensor* accepted = problem.find("accepted");
  const Index most = starts != nullptr ? problem.integer("max_q_tokens") : all_tokens;
  std::vector<StateRequest> requests;
  for (Index number = 0; number < slots.shape[0]; ++number) {
    StateRequest request{.outer = number, .first = 0, .tokens = most, .accepted = 1};
    if (starts != nullptr) {
      const auto* range = problem.data<std::int32_t>(*starts, {number});
      request = {.first = range[0], .tokens = Index{range[1]} - range[0], .accepted = 1};
      if (range[0] < 0 || request.tokens < 0 || request.tokens > most || range[1] > all_tokens) {
        throw BadInput("q_indptr: request {} has tokens {} to {}; expected up to {} of the {}",
                       number, range[0], range[1], most, all_tokens);
      }
    }
    if (accepted != nullptr) request.accepted = *problem.data<std::int32_t>(*accepted, {number});
    if (request.accepted < 1 || request.accepted > most) {
      throw BadInput("accepted: expected 1 to {} for request {}, got {}", most, number,
                     request.accepted);
    }
    const auto* own = problem.data<std::int32_t>(slots, {number});
    const bool by_token = slots.shape.size() == 2;
    request.source = own[by_token ? request.accepted - 1 : 0];
    if (request.is_live()) request.targets.assign(own, own + (by_token ? request.tokens : 1));
    requests.push_back(std::move(request));
  }
  return requests;
}

std::byte* token_data(const Problem& problem, const Tensor& tensor, const StateRequest& request,
                      Index token, Index head) {
  return problem.data(tensor, {request.outer, request.first + token, head});
}

std::vector<double> read_token(const Problem& problem, std::string_view tensor,
                               const StateRequest& request, Index token, Index head) {
  return read_row(problem, problem.tensor(tensor), {request.outer, request.first + token, head});
}

}  // namespace kvgate::harness
