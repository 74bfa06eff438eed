#include "harness/operators/attention/patterns.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "references/attention.hpp"

namespace kvgate::harness {
namespace {

using Patterns = std::vector<std::pair<std::string, AttentionPattern>>;

const Patterns& patterns() {
  constexpr CachePattern repeating{.period = 3};
  constexpr CachePattern codes{{.draw = Draw::codes}};
  static const Patterns all{{"normal", {}},
                            {"peaked", {.score = 5}},
                            {"offset", {.v = {{.mean = 1, .deviation = 0.25}}}},
                            {"repeated", {.k = repeating, .v = repeating}},
                            {"sink", {.score = 10, .aim = Aim::first_key}},
                            {"census", {.score = 0, .v = {{.draw = Draw::steps}}}},
                            {"needles", {.score = 24, .aim = Aim::edges}},
                            // K's mean moves whole rows of scores hundreds above or below 0.
                            {"extreme", {.score = 400, .k = {{.mean = 4}}}},
                            {"flat", {.score = 0.02, .v = {{.mean = 64, .deviation = 8}}}},
                            {"codes", {.score = 6, .k = codes, .v = codes}},
                            // As far as real models have: unscaled scores below -50,000.
                            {"far", {.score = 8000, .k = {{.mean = 32}}}}};
  return all;
}

// How many of a query's values, from the first on, point at a key.
Index aimed_values(Aim aim, Index dim) {
  if (aim == Aim::nowhere) return 0;
  return aim == Aim::edges ? dim : round_up(dim / 2, 4);
}

double q_deviation(const Queries& queries, const QueryData& data) {
  const Index aimed = aimed_values(data.pattern.aim, queries.shape.qk_dim);
  const double reach = aimed > 0 ? aimed : std::sqrt(queries.shape.qk_dim);
  return data.pattern.score / (queries.scale * reach * data.k.distribution().root_mean_square());
}

void fill_sinks(const Problem& problem, Index seed) {
  const Tensor* sinks = problem.find("sinks");
  const RandomStream stream(seed, "sinks");
  for (Index head = 0; sinks != nullptr && head < sinks->shape[0]; ++head) {
    // About as large as the LSE of a short or a long row, so that they matter.
    const double sink = head % 7 == 5 ? -ref::infinity : 4 + 3 * stream.normal(head);
    *problem.data<float>(*sinks, {head}) = static_cast<float>(sink);
  }
}

}  // namespace

Axis attention_data_axis() {
  std::vector<std::string> names;
  for (const auto& entry : patterns()) names.push_back(entry.first);
  return choice_axis(AxisRole::data, "data", std::move(names), "pattern of q, K and V");
}

const AttentionPattern& attention_pattern(const Case& c) {
  return std::ranges::find(patterns(), c.text("data"), &Patterns::value_type::first)->second;
}

Index aimed_key(Aim aim, const KeyEdges& edges, const QueryRow& row, Index seed) {
  if (aim == Aim::first_key) return 0;
  const RandomStream request = RandomStream(seed, "needles")[row.request];
  const RandomStream own = request[row.token][row.head];
  const Index somewhere = edges.first + own.below(std::max<Index>(edges.keys - edges.first, 1));
  const Index side = own.below(2, 1);
  // Kernels cut tiles and splits at multiples of powers of two.
  const Index tile = Index{16} << own.below(7, 2);
  const std::array keys{edges.last,
                        round_down(somewhere, edges.page_size) - side,
                        edges.first,
                        round_down(somewhere, tile) - side,
                        edges.last + 1,
                        round_down(edges.keys - 1, edges.page_size) - side,
                        edges.first - 1,
                        round_down(edges.keys - 1, tile) - side,
                        edges.keys - 1 - own.below(std::max<Index>(edges.drafts, 1), 3)};
  const Index key = keys[(request.below(keys.size()) + row.token + row.head) % keys.size()];
  return key >= 0 && key < edges.keys ? key : round_down(somewhere, 64) + 63 * side;
}

void fill_queries(const Case& c, const Problem& problem, const Queries& queries,
                  const QueryData& data) {
  const Index seed = c.integer("seed");
  fill_q_indptr(problem, queries);
  fill_sinks(problem, seed);
  poison_outputs(problem, unused_of(c));

  const Tensor& q = problem.tensor("q");
  const Format format = format_of(q.dtype);
  const Values values({.deviation = q_deviation(queries, data)}, format, q_quantiser);
  if (const Tensor* scales = problem.find("q_scale")) values.write_scales(problem, *scales);
  if (problem.uses("strided_q")) Poison::for_input(unused_of(c), format).fill(problem, q);

  const QueryIndex index(problem);
  const RandomStream stream(seed, "q");
  const Index dim = queries.shape.qk_dim;
  const Index aimed = aimed_values(data.pattern.aim, dim);
#pragma omp parallel for if (q.elements() > least_threaded_work)
  for (Index number = 0; number < index.rows(); ++number) {
    const QueryRow row = index.row(number);
    std::byte* to = index.data(problem, q, row);
    if (aimed > 0) values.write(data.target(row), 0, aimed, to);
    values.write({stream[row.request][row.token][row.head]}, aimed, dim - aimed,
                 to + aimed * ref::bytes_of(format));
  }
}

}  // namespace kvgate::harness
