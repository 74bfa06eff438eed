// Picks the k highest of each row of indexer logits.
#include <bit>
#include <cmath>
#include <numeric>

#include "harness/cases/lengths.hpp"
#include "harness/operators/attention/queries.hpp"
#include "harness/operators/common/logits_rows.hpp"
#include "harness/operators/common/paging.hpp"
#include "harness/operators/topk/expectation.hpp"
#include "harness/tensors/poison.hpp"
#include "harness/tensors/random.hpp"

namespace kvgate::harness {
namespace {

using std::int32_t;
using Score = float (*)(const RandomStream& row, Index position);

// Between the levels too, so that few scores tie.
float normal_score(const RandomStream& row, Index position) {
  const std::uint64_t bits = row.bits(position);
  const double jitter = static_cast<double>(bits >> 40) * 0x1p-32;
  return static_cast<float>(normal_levels()[bits % level_count] + jitter);
}

float any_score(const RandomStream& row, Index position) {
  const auto score = std::bit_cast<float>(static_cast<std::uint32_t>(row.bits(position)));
  return std::isnan(score) ? std::copysign(std::numeric_limits<float>::infinity(), score) : score;
}

// A sixteenth, a half or fifteen sixteenths of a row are NaN, of either sign.
float score_or_nan(const RandomStream& row, Index position) {
  const Index draw = row[0].below(32, position);
  if (draw / 2 >= 15 - 7 * row[1].below(3)) return normal_score(row, position);
  return std::bit_cast<float>(draw % 2 == 0 ? 0x7fc00000U : 0xffc00001U);
}

const std::vector<std::pair<std::string, Score>> patterns{
    {"normal", normal_score},
    // A radix selection finds these in one bin of its first pass, and the next in one of most.
    {"close", [](const RandomStream& row, Index j) -> float { return 1 + 0.245 * row.uniform(j); }},
    {"narrow",
     [](const RandomStream& row, Index j) -> float { return -1 - 0x1p-13 * row.uniform(j); }},
    {"ties",
     [](const RandomStream& row, Index j) -> float {
       const Index draw = row.below(64, j);
       return (draw % 2 == 0 ? 1.0F : -1.0F) * (draw < 2 ? 1.0F : 0.0F);
     }},
    {"rising", [](const RandomStream&, Index j) -> float { return j - 1000; }},
    {"extreme", any_score},
    {"nan", score_or_nan}};

Description describe_topk() {
  using enum TensorRole;
  std::vector<std::string> names(patterns.size());
  std::ranges::transform(patterns, names.begin(), [](const auto& entry) { return entry.first; });
  Description description{
      .name = "topk",
      .axes = {batch_axis(), len_axis(), tokens_axis(false),
               integer_axis(AxisRole::tile, "k", "2048", {1, 65536}, "positions to pick"),
               switch_axis("lookup", "positions become cache slots, through a page table"),
               page_axis("64"),
               choice_axis(AxisRole::layout, "views", {"contiguous", "gapped", "huge"},
                           "whether rows of logits have gaps; huge puts them past offset 2^32")
                   .spread_by("gapped"),
               capacity_axis(),
               choice_axis(AxisRole::data, "data", names, "pattern of the scores")},
      .tensors = {{input, "logits", "batch*tokens capacity"},
                  {metadata, "lengths", "batch*tokens"},
                  {index, "page_table", "batch capacity/page", "page_lookup"},
                  {output, "indices", "batch*tokens k"}},
      .features = {{"page_lookup", {{"lookup", "on"}}}, {"nan_scores", {{"data", "nan"}}}},
      .keys = {"row_alignment"},
      .bound = Bound::exact};
  return description;
}

void fill_scores(const Case& c, const Problem& problem, const Paging& paging) {
  const Tensor& logits = problem.tensor("logits");
  Poison::for_input(unused_of(c), Format::fp32).fill(problem, logits);
  const auto pattern = std::ranges::find(patterns, c.text("data"), [](auto& p) { return p.first; });
  auto* lengths = problem.data<int32_t>(problem.tensor("lengths"));
  const Index tokens = c.integer("tokens");
  const RandomStream all(paging.seed, "logits");
#pragma omp parallel for schedule(dynamic) if (logits.elements() > least_threaded_work)
  for (Index row = 0; row < logits.shape[0]; ++row) {
    // Engines derive these without a floor, so a padded request's are negative.
    lengths[row] = paging.lengths[row / tokens] - (tokens - 1 - row % tokens);
    const RandomStream stream = all[row / tokens][row % tokens];
    auto* scores = problem.data<float>(logits, {row});
    for (Index j = 0; j < lengths[row]; ++j) scores[j] = pattern->second(stream, j);
  }
}

void fill_lookup(const Problem& problem, const Paging& paging, Unused unused) {
  std::vector<int32_t> pages(paging.logical_pages());
  std::iota(pages.begin(), pages.end(), 0);
  const PageMap map(paging, std::move(pages));
  const Tensor& table = problem.tensor("page_table");
  Poison::for_indices(unused, map.page_at(map.logical_pages() - 1)).fill(problem, table);
  for (Index request = 0; request < paging.batch(); ++request) {
    auto* row = problem.data<int32_t>(table, {request});
    for (Index i = 0; i < paging.pages_of(request); ++i) row[i] = map.page_of(request, i);
  }
}

class Topk final : public Operator {
 public:
  Topk() : Operator(describe_topk()) {}

  std::string why_invalid(const Case& c) const override {
    const Paging paging(c);
    const bool lookup = !c.is_default("lookup");
    if (!lookup && !c.is_default("page")) return "page needs lookup=on";
    if (lookup && paging.logical_pages() * paging.page_size > std::numeric_limits<int32_t>::max()) {
      return fmt::format("{} slots do not fit in int32", paging.logical_pages() * paging.page_size);
    }
    const double rows = c.real("batch") * c.real("tokens");
    auto why = why_too_large("the logits", 4 * rows * (paging.longest + c.integer("k")));
    return why.empty() ? paging.why_invalid(0) : why;
  }

  Problem lay_out(const Case& c, const Conventions& conventions) const override {
    const Paging paging(c);
    const Index tokens = c.integer("tokens");
    const Index rows = paging.batch() * tokens;
    const Index k = c.integer("k");
    Problem problem{.op = name()};
    lay_out_logits(problem, {.role = Role::data,
                             .dtype = KVGATE_F32,
                             .rows = rows,
                             .columns = std::max<Index>(paging.longest, 1),
                             .alignment = conventions.declaration.integer("row_alignment"),
                             .gapped = !c.is_default("views"),
                             .huge = c.text("views") == "huge"});
    problem.add("lengths", Role::metadata, KVGATE_I32, {rows});
    problem.work.bytes = problem.add("indices", Role::output, KVGATE_I32, {rows, k}).span();
    if (!c.is_default("lookup")) {
      problem.add("page_table", Role::metadata, KVGATE_I32, {paging.batch(), paging.width()});
      problem.scalars["page_size"] = paging.page_size;
      problem.features.insert("page_lookup");
    }
    if (c.text("data") == "nan") problem.features.insert("nan_scores");
    // A row that is no longer than k need not be read.
    for (const Index length : paging.lengths) {
      if (length > k) problem.work.bytes += static_cast<double>(4 * tokens * length);
    }
    return problem;
  }

  void fill(const Case& c, const Problem& problem) const override {
    const Paging paging(c);
    fill_scores(c, problem, paging);
    if (problem.uses("page_lookup")) fill_lookup(problem, paging, unused_of(c));
    Poison::for_indices(unused_of(c), 0).fill(problem, problem.tensor("indices"));
  }

  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration&,
                                      double) const override {
    return expect_topk(problem);
  }
};

const bool registered = Operators::add(std::make_unique<Topk>());

}  // namespace
}  // namespace kvgate::harness
