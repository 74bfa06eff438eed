#include "harness/suites/inputs/model/steps.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "harness/cases/operator.hpp"
#include "harness/core/json.hpp"

namespace kvgate::harness {
namespace {

const std::vector<std::string> step_axes{"batch", "len", "prefix", "tokens", "kv", "page", "state"};

std::string value_in(const Pairs& axes, const std::string& axis, const std::string& absent = "") {
  const auto found = std::ranges::find(axes, axis, &Pairs::value_type::first);
  return found == axes.end() ? absent : found->second;
}

std::string name_of_kind(const Json& shape) {
  static const std::map<std::string, std::string> names{
      {"paged_attention", "attention"},
      {"selected_block_attention", "attention on selected blocks"},
      {"mla_decode", "MLA"},
      {"sparse_mla_decode", "sparse MLA"},
      {"two_pool_mla_decode", "two-pool MLA"},
      {"ssm_update", "Mamba-2"}};
  const std::string op = shape["operator"];
  if (op == "delta_rule_decode") return shape["gate"] == "channel" ? "KDA" : "GDN";
  std::string name = names.contains(op) ? names.at(op) : op;
  const auto has = [&](const char* key) { return !shape.value(key, Json()).is_null(); };
  if (has("compress_ratio")) {
    name += ", 1 row for " + as_text(shape["compress_ratio"]);
  } else if (has("window") || has("chunk")) {
    const char* key = has("window") ? "window" : "chunk";
    name += fmt::format(", {} {}", key, as_text(shape[key]));
  }
  return has("indexer") && shape.contains("topk") && !shape.contains("block") ? name + ", indexer"
                                                                              : name;
}

// Makes the cases of one kind of layer, and notes which of the step's axes they took.
class LayerCalls {
 public:
  LayerCalls(const LayerKind& kind, const Pairs& axes) : axes_(axes) {
    const auto sparse = std::ranges::find(kind.layers, "sparse_mla_decode", &Layer::op);
    sparse_ = sparse != kind.layers.end();
    if (sparse_) tokens_a_row_ = std::stoll(value_in(sparse->axes, "ratio", "1"));
    for (const auto& layer : kind.layers) {
      // The dense kernel stands in for the sparse one on short requests, and does not run beside
      // it.
      if (!sparse_ || layer.op != "mla_decode") calls.push_back(call_of(layer));
    }
  }

  std::vector<Case> calls;
  std::vector<std::string> taken;

 private:
  Case call_of(const Layer& layer) {
    const bool appends_index = value_in(layer.axes, "target") == "indexer";
    const bool indexes = appends_index || layer.op == "paged_mqa_logits" || layer.op == "topk";
    Case c(Operators::find(layer.op));
    for (const auto& [axis, value] : axes_) {
      const bool fixed = !value_in(layer.axes, axis).empty() || (indexes && axis == "kv");
      if (fixed || !c.has(axis)) continue;
      // Engines keep the FP8 cache of sparse MLA as tokens of 656 bytes.
      c = c.with(axis, sparse_ && axis == "kv" && value == "fp8" ? "656" : value);
      taken.push_back(axis);
    }
    if (appends_index) c = c.with("kv", "fp8");
    if (c.has("drafts") && !c.is_default("tokens")) c = c.with("drafts", "on");
    for (const auto& [axis, value] : layer.axes) c = c.with(axis, value);
    if (indexes && tokens_a_row_ > 1) c = in_rows(c);
    if (const auto why = c.why_invalid(); !why.empty()) throw BadInput("{}: {}", layer.op, why);
    return c;
  }

  // An indexer has one key for each compressed row.
  Case in_rows(const Case& c) const {
    auto lengths = request_lengths(c);
    const Index least = parse_integer(c.text("tokens")).value_or(1);
    for (Index& length : lengths) length = std::max(length / tokens_a_row_, least);
    const Case rows = c.with("len", len_of(lengths));
    return c.has("prefix") ? rows.with("prefix", c.integer("prefix") / tokens_a_row_) : rows;
  }

  const Pairs& axes_;
  bool sparse_;
  Index tokens_a_row_ = 1;
};

std::string name_of_step(const Pairs& axes) {
  Case c(Operators::find("topk"));
  std::string others;
  for (const auto& [axis, value] : axes) {
    if (axis == "batch" || axis == "len") {
      c = c.with(axis, value);
    } else if (axis != "prefix" || value != "0") {
      others += fmt::format(", {}={}", axis, value);
    }
  }
  const auto lengths = request_lengths(c);
  const Index batch = std::ssize(lengths);
  std::string name = fmt::format("{} request{}", batch, batch == 1 ? "" : "s");
  if (value_in(axes, "len").empty()) return name + others;
  const bool equal = std::ranges::count(lengths, lengths.front()) == batch;
  return fmt::format("{} of {} tokens{}{}", name,
                     std::reduce(lengths.begin(), lengths.end()) / batch,
                     equal ? "" : " on average", others);
}

DecodeStep step_of(const Workload& model, const Pairs& axes) {
  DecodeStep step{.axes = axes};
  std::vector<std::string> taken;
  std::map<std::string, int> uses;
  for (const auto& kind : model.kinds) {
    auto name = name_of_kind(Json::parse(kind.json));
    if (const int number = ++uses[name]; number > 1) name += fmt::format(" (shape {})", number);
    auto& layers = step.kinds.emplace_back(
        DecodeStep::Layers{name, kind.text, kind.count, {}, kind.why_uncovered});
    try {
      const LayerCalls made(kind, axes);
      layers.calls = made.calls;
      taken.insert(taken.end(), made.taken.begin(), made.taken.end());
    } catch (const BadInput& error) {
      layers.why_none = error.what();
    }
  }
  const bool refused = !std::ranges::equal(
      step.kinds, model.kinds, {}, &DecodeStep::Layers::why_none, &LayerKind::why_uncovered);
  std::erase_if(step.axes,
                [&](auto& axis) { return !refused && std::ranges::count(taken, axis.first) == 0; });
  return step;
}

}  // namespace

std::vector<DecodeStep> usual_steps(const Workload& model) {
  auto batches = model.batches;
  if (batches.empty()) {
    batches = {{{"batch", "1"}, {"len", "32768"}},
               {{"batch", "16"}, {"len", "azure-8192"}},
               {{"batch", "64"}, {"len", "azure-8192"}}};
  }
  std::vector<DecodeStep> steps;
  for (const auto& batch : batches) {
    for (const char* format : {"bf16", "fp8"}) {
      Pairs axes = batch;
      axes.emplace_back("kv", format);
      auto step = step_of(model, axes);
      step.name = name_of_step(step.axes);
      if (std::ranges::count(steps, step.axes, &DecodeStep::axes) == 0) steps.push_back(step);
    }
  }
  return steps;
}

DecodeStep parse_step(const Workload& model, const std::string& axes) {
  try {
    if (model.kinds.empty()) throw BadInput("it needs --model");
    Pairs pairs = parse_pairs(axes);
    for (const auto& [axis, value] : pairs) {
      if (std::ranges::count(step_axes, axis) == 0)
        throw BadInput("{}", unknown("axis", axis, step_axes));
    }
    if (value_in(pairs, "len").empty()) pairs.emplace_back("len", len_axis().fallback);
    auto step = step_of(model, pairs);
    for (std::size_t i = 0; i < step.kinds.size(); ++i) {
      if (step.kinds[i].why_none != model.kinds[i].why_uncovered)
        throw BadInput("{}", step.kinds[i].why_none);
    }
    for (const auto& [axis, value] : pairs) {
      if (axis != "len" && value_in(step.axes, axis).empty())
        throw BadInput("no layer of this model takes {}", axis);
    }
    step.name = name_of_step(step.axes);
    return step;
  } catch (const BadInput& error) {
    throw BadInput("--step {}: {}", shell_quote(axes), error.what());
  }
}

}  // namespace kvgate::harness
