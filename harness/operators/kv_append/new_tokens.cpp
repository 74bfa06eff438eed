#include "harness/operators/kv_append/new_tokens.hpp"

#include "harness/operators/common/pool_layout.hpp"
#include "harness/operators/common/values.hpp"
#include "harness/tensors/cache_view.hpp"
#include "harness/tensors/poison.hpp"

namespace kvgate::harness {
namespace {

constexpr Index smallest_group = 64;

// Runs of values differ in size, so that each scale differs from its neighbours.
double size_of_run(const RandomStream& stream, bool extreme) {
  constexpr std::array sizes{0.0, 1e-6, 0.003, 1.0, 40.0, 9000.0};
  return extreme ? sizes[stream.below(sizes.size())] : 0.5 + stream.uniform();
}

void fill_slots(const Case& c, const Problem& problem, const Paging& paging, const PageMap& map) {
  auto* slot = problem.data<Index>(problem.tensor("slots"));
  const Index tokens = c.integer("tokens");
  const Index page_size = paging.page_size;
  const bool holes = !c.is_default("holes");
  for (Index request = 0; request < paging.batch(); ++request) {
    for (Index token = 0; token < tokens; ++token) {
      const Index at = paging.lengths[request] - tokens + token;
      const bool skipped = at < 0 || (holes && (request + token) % 3 == 1);
      *slot++ = skipped ? -1 : map.page_of(request, at / page_size) * page_size + at % page_size;
    }
  }
}

}  // namespace

Axis skipped_slots_axis() {
  return choice_axis(AxisRole::data, "holes", {"off", "on"}, "a third of the slots are -1");
}

Axis new_data_axis() {
  return choice_axis(AxisRole::data, "data", {"normal", "extreme", "exact"},
                     "extreme saturates and underflows; exact has scales that make ties");
}

void fill_new_tokens(const Case& c, const Problem& problem, const Tensor& tensor) {
  const Format format = format_of(tensor.dtype);
  Poison::for_input(unused_of(c), format).fill(problem, tensor);
  const Index tokens = c.integer("tokens");
  const Index width = tensor.elements() / tensor.shape[0];
  const bool extreme = c.text("data") == "extreme";
  const RandomStream all(c.integer("seed"), tensor.name);
#pragma omp parallel for if (tensor.elements() > least_threaded_work)
  for (Index row = 0; row < tensor.shape[0]; ++row) {
    const RandomStream stream = all[row / tokens][row % tokens];
    std::byte* to = problem.data(tensor, {row});
    for (Index first = 0; first < width; first += smallest_group) {
      const double size = size_of_run(stream[first / (2 * smallest_group)], extreme);
      for (Index i = first; i < std::min(first + smallest_group, width); ++i) {
        ref::store(format, size * stream.normal(i), to + 2 * i);
      }
    }
  }
}

void fill_caches_and_slots(const Case& c, const Problem& problem, const PoolShape& pool,
                           const Paging& paging) {
  const Format format = pool.format->values();
  const Distribution distribution{c.text("data") == "exact" ? Draw::integers : Draw::normal};
  for (const std::string& cache : pool.names()) {
    Poison::for_input(unused_of(c), format).fill(problem, problem.tensor(cache));
    if (const Tensor* scales = problem.find(scale_name(cache))) {
      Values(distribution, format, cache == "k_cache" ? k_quantiser : v_quantiser)
          .write_scales(problem, *scales);
    }
  }
  fill_slots(c, problem, paging, map_pages(problem, pool.names().front(), paging));
}

}  // namespace kvgate::harness
