#include "harness/suites/inputs/model/model.hpp"

#include <algorithm>
#include <cmath>
#include "harness/cases/operator.hpp"
#include "harness/suites/inputs/model/recurrent.hpp"
#include "harness/suites/inputs/model/shapes.hpp"
#include "harness/tensors/cache_view.hpp"

namespace kvgate::harness {
namespace {

// Enough for every period of layers, where the config does not say how many there are.
constexpr Index assumed_layers = 60;

// An axis that the target lacks keeps its default. The suite picks a format that the target has.
Layer append_to(const char* target, const Pairs& sizes) {
  Case c = Case(Operators::find("kv_append")).with("target", target);
  Layer layer{"kv_append", {}};
  for (const auto& [axis, value] : sizes) c = c.with(axis, value);
  for (const char* axis : {"target", "kv_heads", "dim", "v_dim", "latent", "rope"})
    layer.axes.emplace_back(axis, c.text(axis));
  return layer;
}

Layer with_axes(Layer layer, const Pairs& more) {
  layer.axes.insert(layer.axes.end(), more.begin(), more.end());
  return layer;
}

std::string or_none(const Json& shape, const char* key) {
  return shape.value(key, Json()).is_null() ? "none" : as_text(shape[key]);
}

std::vector<Layer> attention_layers(const Json& shape) {
  const bool selects = shape.contains("topk");
  const auto on = [&](const char* key) { return shape.value(key, false) ? "on" : "off"; };
  const Pairs sizes{{"kv_heads", as_text(shape["kv_heads"])},
                    {"dim", as_text(shape["dim"])},
                    {"v_dim", shape["v_dim"] == shape["dim"] ? "same" : as_text(shape["v_dim"])}};
  Pairs axes{{"heads", as_text(shape["heads"])},
             {"scale", scale_text(shape["scale"], 1 / std::sqrt(shape["dim"].get<double>()))},
             {"window", or_none(shape, "window")},
             {"chunk", or_none(shape, "chunk")},
             {"selected", selects ? as_text(shape["topk"]) : "all"},
             {"softcap", or_none(shape, "softcap")},
             {"sinks", on("sinks")},
             {"alibi", on("alibi")}};
  axes.insert(axes.begin() + 1, sizes.begin(), sizes.end());
  if (selects) axes.emplace_back("page", as_text(shape["block"]));
  std::vector layers{make_layer("paged_attention", axes), append_to("heads", sizes)};
  if (!selects) return layers;
  layers.push_back(make_layer("select_pages", {sizes.front(),
                                               {"dim", as_text(shape["indexer"]["dim"])},
                                               axes.back(),
                                               {"selected", as_text(shape["topk"])},
                                               {"first", as_text(shape["init_blocks"])},
                                               {"last", as_text(shape["local_blocks"])}}));
  return layers;
}

// Sparse attention of these axes, with its indexer if it has one, whose cache has that format.
void add_sparse(std::vector<Layer>& layers, const Json& shape, const Pairs& axes,
                const Pairs& format = {}) {
  const Json& indexer = shape["indexer"];
  const Layer attention = make_layer("sparse_mla_decode", axes);
  if (indexer.is_null()) return layers.push_back(attention);
  const Pairs::value_type dim{"dim", as_text(indexer["dim"])};
  layers.push_back(make_layer("paged_mqa_logits", {{"heads", as_text(indexer["heads"])}, dim}));
  layers.push_back(make_layer("topk", {{"k", as_text(shape["topk"])}}));
  layers.push_back(attention);
  layers.push_back(with_axes(append_to("indexer", {dim}), format));
}

// An engine runs a sparse layer densely while a request is short.
std::vector<Layer> latent_layers(const Json& shape) {
  if (shape.contains("window")) throw BadInput("mla_decode has no window");
  const Pairs sizes{
      {"latent", as_text(shape["v_dim"])},
      {"rope", std::to_string(shape["dim"].get<Index>() - shape["v_dim"].get<Index>())}};
  Pairs axes{{"heads", as_text(shape["heads"])},
             {"scale", scale_text(shape["scale"], usual_mla_scale)}};
  axes.insert(axes.end(), sizes.begin(), sizes.end());
  std::vector layers{make_layer("mla_decode", axes), append_to("latent", sizes)};
  if (!shape.contains("topk")) return layers;
  axes.insert(axes.end(), {{"k", as_text(shape["topk"])}, {"extra_k", "none"}});
  add_sparse(layers, shape, axes);
  return layers;
}

// The first pool has the window. Without an indexer, the second's list has every row of a context.
std::vector<Layer> two_pool_layers(const Json& shape) {
  constexpr Index tokens_in_page = 256;
  if (shape["dim"] != latent_dim) throw BadInput("two pools have rows of {} values", latent_dim);
  Pairs axes{{"heads", as_text(shape["heads"])},
             {"scale", scale_text(shape["scale"], usual_mla_scale)},
             {"k", as_text(shape["window"])},
             {"kv", "584"},
             {"sinks", "on"},
             {"counts", "on"}};
  if (!shape["compress_ratio"].is_null()) {
    const Index ratio = shape["compress_ratio"];
    const Index k =
        shape["topk"].is_null() ? ceil_div(max_model_context, ratio) : shape["topk"].get<Index>();
    axes.insert(axes.end(), {{"extra_k", std::to_string(k)},
                             {"extra_page", std::to_string(ceil_div(tokens_in_page, ratio))},
                             {"ratio", std::to_string(ratio)}});
  }
  std::vector layers{with_axes(append_to("latent", {}), {{"kv", "584"}})};
  add_sparse(layers, shape, axes, {{"kv", "fp8"}});
  return layers;
}

// An axis that only some layers of an operator fix has its default in the others.
void give_same_axes(std::vector<Layer>& layers) {
  for (const Layer& other : std::vector(layers)) {
    for (Layer& layer : layers) {
      for (const auto& [axis, value] : layer.op == other.op ? other.axes : Pairs()) {
        if (std::ranges::count(layer.axes, axis, &Pairs::value_type::first) > 0) continue;
        layer.axes.emplace_back(axis, Case(Operators::find(layer.op)).text(axis));
      }
    }
  }
}

std::vector<Layer> layers_of(const Json& shape) {
  const std::string op = shape["operator"];
  if (op == "paged_attention" || op == "selected_block_attention") return attention_layers(shape);
  if (op == "mla_decode" || op == "sparse_mla_decode") return latent_layers(shape);
  if (shape.contains("conv")) return recurrent_layers(shape);
  if (op == "two_pool_mla_decode") return two_pool_layers(shape);
  throw BadInput("kvgate has no such operator");
}

LayerKind kind_of(const Json& shape, Index count) {
  const std::string op = shape["operator"];
  LayerKind kind{count, op};
  for (const auto& [key, value] : shape.items()) {
    if (key == "operator" || value.is_null() || value == false || key == "state" || key == "conv")
      continue;
    kind.text += fmt::format(
        " {}={}", key,
        value.is_number_float() ? fmt::format("{:.6g}", value.get<double>()) : as_text(value));
  }
  try {
    kind.layers = layers_of(shape);
  } catch (const BadInput& error) {
    kind.why_uncovered = error.what();
  }
  Json json{{"count", count > 0 ? Json(count) : Json()}};
  json.update(shape);
  json["covered"] = kind.why_uncovered.empty();
  if (!kind.why_uncovered.empty()) json["reason"] = kind.why_uncovered;
  kind.json = dump(json);
  return kind;
}

}  // namespace

Workload read_model(const Path& path, Index ranks) {
  const Config config(path);
  const auto count = layer_count(config);
  std::vector<std::pair<Json, Index>> shapes;
  for (Index layer = 0; layer < count.value_or(assumed_layers); ++layer) {
    for (const auto& mixing : mixers_of(config, layer)) {
      const auto shape = shape_of_layer(config, layer, mixing, ranks);
      auto known = std::ranges::find(shapes, shape, &std::pair<Json, Index>::first);
      if (known == shapes.end()) known = shapes.insert(known, {shape, 0});
      known->second += count ? 1 : 0;
    }
  }
  if (shapes.empty()) config.fields().fail("none of its layers mixes tokens");

  const auto context =
      config.find({"max_position_embeddings", "n_positions", "max_seq_len", "seq_length"});
  Workload workload{.context = context ? std::min(context->integer(1), max_model_context) : 0};
  for (const auto& [shape, layers] : shapes) workload.kinds.push_back(kind_of(shape, layers));
  // Full layers first, since a suite's plainest cases take the first shape.
  auto kinds = workload.kinds;
  std::ranges::stable_partition(
      kinds, [](const LayerKind& kind) { return kind.text.find("window=") == std::string::npos; });
  for (const auto& kind : kinds) {
    for (const auto& layer : kind.layers) {
      if (std::ranges::count(workload.layers, layer) == 0) workload.layers.push_back(layer);
    }
  }
  give_same_axes(workload.layers);
  // A layer that is not covered spoils the verdict already, and has many settings that are not
  // read.
  if (std::ranges::count(kinds, "", &LayerKind::why_uncovered) == std::ssize(kinds))
    workload.unread = config.unread_settings();
  return workload;
}

}  // namespace kvgate::harness
