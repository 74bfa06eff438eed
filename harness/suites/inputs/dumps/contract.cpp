#include "harness/suites/inputs/dumps/contract.hpp"

#include <algorithm>
#include <cmath>

#include "harness/cases/operator.hpp"
#include "harness/operators/attention/masks.hpp"
#include "harness/operators/common/page_table.hpp"

namespace kvgate::harness {
namespace {

bool all_finite(const std::vector<double>& values) {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
}

// Where a request's query tokens lie along the first two axes of q.
struct Tokens {
  Index outer;
  Index first;
  Index count;
};

Tokens tokens_of(const Problem& problem, Index request) {
  if (problem.find("q_indptr") == nullptr) return {request, 0, problem.tensor("q").shape[1]};
  const auto* starts = problem.data<std::int32_t>(problem.tensor("q_indptr"), {request});
  return {0, starts[0], starts[1] - starts[0]};
}

void enforce_finite_cache(const Problem& problem, const std::string& name, Index side) {
  const CacheView cache = cache_view(problem, name);
  const PageTable table(problem, cache);
  std::vector<double> values(cache.dim());
  for (Index request = 0; request < table.batch(); ++request) {
    const Index length = table.length(request);
    const Index tokens = tokens_of(problem, request).count;
    for (Index at = length - horizon_of(problem).reach(length, tokens); at < length; ++at) {
      for (CacheRow row = table.row(request, at, side); row.head < cache.heads; ++row.head) {
        cache.read(row, values);
        if (all_finite(values)) continue;
        throw BadInput("{}: position {} of request {} (page {}, head {}) is not finite", name, at,
                       request, row.page, row.head);
      }
    }
  }
}

// The query of a request with no keys is padding, and may hold anything.
void enforce_finite_queries(const Problem& problem, const std::string& cache) {
  const Tensor& q = problem.tensor("q");
  if (q.dtype == KVGATE_U8) return;  // Codes of 4 bits are all finite.
  const PageTable table(problem, cache_view(problem, cache));
  for (Index request = 0; request < table.batch(); ++request) {
    const auto [outer, first, count] = tokens_of(problem, request);
    for (Index row = 0; table.length(request) > 0 && row < count * q.shape[2]; ++row) {
      const Index token = row / q.shape[2];
      const Index head = row % q.shape[2];
      if (all_finite(read_row(problem, q, {outer, first + token, head}))) continue;
      throw BadInput("q: token {} of request {} (head {}) is not finite", token, request, head);
    }
  }
}

}  // namespace

void enforce_contract(const Case& c) {
  const Problem problem = c.op().generate(c);
  // The reference of a user's operator is in the workers, which refuse a bad dump when they meet
  // it.
  if (!Operators::find(c.op().name()).description().source.empty()) return;
  // A reference validates what it follows. With no FLOPs to spend, it takes one head a request.
  c.op().expect(problem, {}, 0);
  const bool paged = problem.find("page_table") != nullptr || problem.uses("csr_table");
  if (!paged || problem.find("q") == nullptr) return;
  const bool one_cache = problem.find("kv_cache") != nullptr;
  enforce_finite_queries(problem, one_cache ? "kv_cache" : "k_cache");
  enforce_finite_cache(problem, one_cache ? "kv_cache" : "k_cache", 0);
  if (!one_cache) enforce_finite_cache(problem, "v_cache", 1);
}

}  // namespace kvgate::harness
