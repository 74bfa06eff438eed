// Joins partial attention results by their LSEs.
#include <cmath>

#include "harness/cases/arithmetic.hpp"
#include "harness/cases/lengths.hpp"
#include "harness/operators/attention/expectation.hpp"
#include "harness/operators/common/pool_layout.hpp"
#include "harness/operators/common/values.hpp"
#include "harness/tensors/poison.hpp"

namespace kvgate::harness {
namespace {

Description describe_merge_states() {
  using enum TensorRole;
  Description description{
      .name = "merge_states",
      .axes = {batch_axis(), heads_axis("32"), dim_axis(8),
               integer_axis(AxisRole::size, "parts", "2", {1, ref::most_splits},
                            "partial results per row"),
               choice_axis(AxisRole::format, "partials", {"output", "fp32"},
                           "format of the partial outputs"),
               choice_axis(AxisRole::option, "empty", {"none", "zero", "unwritten"},
                           "whether some parts are empty, and what their outputs then hold"),
               choice_axis(AxisRole::data, "data", {"normal", "flat", "extreme"},
                           "how far apart the parts' LSEs are"),
               choice_axis(AxisRole::format, "out", {"bf16", "fp16"}, "format of the output")},
      .tensors = {{input, "partial_out", "parts batch heads dim"},
                  {input, "partial_lse", "parts batch heads"},
                  {output, "out", "batch heads dim"},
                  {output, "lse", "batch heads", "lse", "", {"lse_base", "lse_empty"}}},
      .features = {{"fp16", {{"out", "fp16"}}},
                   {"fp32_partials", {{"partials", "fp32"}}},
                   {"empty_parts", {{"empty", "zero"}}},
                   {"unwritten_parts", {{"empty", "unwritten"}}}},
      .keys = {"lse_base", "lse_empty", "lse_layout", "exp"}};
  return description;
}

const std::string& convention(const Problem& problem, const std::string& key) {
  return std::get<std::string>(problem.scalars.at(key));
}

// A merge is attention whose keys are the parts that are not empty: each one's score is its LSE.
class MergeInputs final : public AttentionInputs {
 public:
  using AttentionInputs::AttentionInputs;

  Sharing sharing() const override { return {}; }

  ref::Arithmetic arithmetic(const Declaration& declaration) const override {
    return {.output = format_of(problem().tensor("out").dtype),
            .probabilities = Format::fp32,
            .polynomial_exp = declaration.text("exp") == "polynomial"};
  }

  ref::Attention attention(std::span<const QueryRow> rows) const override {
    const QueryRow row = rows.front();
    const Tensor& outs = problem().tensor("partial_out");
    const auto parts = filled_parts(row);
    return {
        .queries = {{.q = {1}, .position = std::ssize(parts) - 1}},
        .keys = std::ssize(parts),
        .v_dim = outs.shape.back(),
        .load_key = [=, this](Index key, std::span<double> to) { to[0] = lse(row, parts[key]); },
        .load_value =
            [=, this, &outs](Index key, std::span<double> to) {
              ref::load_row(format_of(outs.dtype),
                            problem().data(outs, {parts[key], row.request, row.head}), to);
            },
        .scale = lse_unit(convention(problem(), "lse_base"))};
  }

  Index keys(const QueryRow&) const override { return problem().tensor("partial_out").shape[0]; }

  std::string key_name(const QueryRow& row, Index key) const override {
    return fmt::format("part {}", filled_parts(row)[key]);
  }

 private:
  double lse(const QueryRow& row, Index part) const {
    return *problem().data<float>(problem().tensor("partial_lse"), {part, row.request, row.head});
  }

  std::vector<Index> filled_parts(const QueryRow& row) const {
    std::vector<Index> parts;
    for (Index part = 0; part < keys(row); ++part) {
      if (!std::isinf(lse(row, part))) parts.push_back(part);
    }
    return parts;
  }
};

// One row in five has only empty parts, and a third of the other rows' parts are empty.
bool is_empty(const RandomStream& row, Index row_number, Index part) {
  return row_number % 5 == 0 || row.below(3, part) == 0;
}

void fill_parts(const Case& c, const Problem& problem) {
  const Tensor& outs = problem.tensor("partial_out");
  const Tensor& lses = problem.tensor("partial_lse");
  const Format format = format_of(outs.dtype);
  const std::string& data = c.text("data");
  const double spread = data == "normal" ? 1.5 : data == "flat" ? 0.01 : 60;
  const bool has_empty = !c.is_default("empty");
  const Poison nothing =
      Poison::for_input(c.text("empty") == "unwritten" ? unused_of(c) : Unused::zero, format);
  const RandomStream all(c.integer("seed"), "parts");
  const double unit = lse_unit(convention(problem, "lse_base"));
  const double nothing_lse = empty_lse(convention(problem, "lse_empty"));
#pragma omp parallel for if (outs.elements() > least_threaded_work)
  for (Index number = 0; number < outs.shape[1] * outs.shape[2]; ++number) {
    const Index request = number / outs.shape[2];
    const Index head = number % outs.shape[2];
    const RandomStream row = all[request][head];
    for (Index part = 0; part < outs.shape[0]; ++part) {
      std::byte* out = problem.data(outs, {part, request, head});
      float& lse = *problem.data<float>(lses, {part, request, head});
      if (has_empty && is_empty(row, request + head, part)) {
        nothing.fill({out, out + outs.shape[3] * ref::bytes_of(format)});
        lse = static_cast<float>(nothing_lse);
        continue;
      }
      const RandomStream own = row[part];
      lse = static_cast<float>((5 + spread * (4 * row.normal(-1) + own.normal(-1))) / unit);
      for (Index d = 0; d < outs.shape[3]; ++d) {
        ref::store(format, own.normal(d), out + d * ref::bytes_of(format));
      }
    }
  }
}

class MergeStates final : public Operator {
 public:
  MergeStates() : Operator(describe_merge_states()) {}

  std::string why_invalid(const Case&) const override { return ""; }

  std::vector<std::vector<Pairs>> edges(const Case&) const override {
    // The last has one part more than a warp has lanes.
    return {{{{"parts", "1"}}},
            {{{"empty", "zero"}}, {{"empty", "unwritten"}}},
            {{{"parts", "33"}, {"batch", "1"}}}};
  }

  Problem lay_out(const Case& c, const Conventions& conventions) const override {
    const Index parts = c.integer("parts");
    const Index batch = c.integer("batch");
    const Index heads = c.integer("heads");
    const Index dim = c.integer("dim");
    const kvgate_dtype dtype = kv_dtype(c.text("out"));
    const bool by_head = conventions.declaration.text("lse_layout") == "head_token";
    const Shape strides = by_head ? Shape{1, batch} : Shape{heads, 1};

    Problem problem{.op = name()};
    problem.add("partial_out", Role::data, c.is_default("partials") ? dtype : KVGATE_F32,
                {parts, batch, heads, dim});
    problem.add("partial_lse", Role::data, KVGATE_F32, {parts, batch, heads},
                {batch * heads, strides[0], strides[1]});
    problem.add("out", Role::output, dtype, {batch, heads, dim});
    if (conventions.lse) problem.add("lse", Role::output, KVGATE_F32, {batch, heads}, strides);
    for (const char* key : {"lse_base", "lse_empty"}) {
      problem.scalars[key] = conventions.declaration.text(key);
    }

    if (dtype == KVGATE_F16) problem.features.insert("fp16");
    if (!c.is_default("partials")) problem.features.insert("fp32_partials");
    if (!c.is_default("empty")) problem.features.insert("empty_parts");
    if (c.text("empty") == "unwritten") problem.features.insert("unwritten_parts");
    problem.work = {static_cast<double>(problem.live_bytes()),
                    2 * static_cast<double>(problem.tensor("partial_out").elements())};
    return problem;
  }

  void fill(const Case& c, const Problem& problem) const override {
    fill_parts(c, problem);
    poison_outputs(problem, unused_of(c));
  }

  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration& declaration,
                                      double max_flops) const override {
    return expect_attention(problem, read_inputs<MergeInputs>, declaration, max_flops);
  }
};

const bool registered = Operators::add(std::make_unique<MergeStates>());

}  // namespace
}  // namespace kvgate::harness
