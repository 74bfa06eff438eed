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
Layer append_to(const char* target, const std::string& kv_heads = "8",
                const std::string& dim = "128") {
  return {"kv_append", {{"target", target}, {"kv_heads", kv_heads}, {"dim", dim}}};
}

std::string or_none(const Json& shape, const char* key) {
  return shape.value(key, Json()).is_null() ? "none" : as_text(shape[key]);
}

// A chunked layer decodes as a full one does, over its last chunk.
std::vector<Layer> attention_layers(const Json& shape) {
  if (shape["v_dim"] != shape["dim"]) throw BadInput("paged_attention needs V as wide as K");
  const auto kv_heads = as_text(shape["kv_heads"]);
  const auto dim = as_text(shape["dim"]);
  const auto on = [&](const char* key) { return shape.value(key, false) ? "on" : "off"; };
  return {
      make_layer("paged_attention",
                 {{"heads", as_text(shape["heads"])},
                  {"kv_heads", kv_heads},
                  {"dim", dim},
                  {"scale", scale_text(shape["scale"], 1 / std::sqrt(shape["dim"].get<double>()))},
                  {"window", or_none(shape, "window")},
                  {"softcap", or_none(shape, "softcap")},
                  {"sinks", on("sinks")},
                  {"alibi", on("alibi")}}),
      append_to("heads", kv_heads, dim)};
}

// An engine runs a sparse layer densely while a request is short.
std::vector<Layer> latent_layers(const Json& shape) {
  if (shape["v_dim"] != latent_dim || shape["dim"] != latent_dim + rope_dim ||
      shape.contains("window")) {
    throw BadInput("mla_decode has only {} latent and {} RoPE values, and no window", latent_dim,
                   rope_dim);
  }
  Pairs axes{{"heads", as_text(shape["heads"])},
             {"scale", scale_text(shape["scale"], usual_mla_scale)}};
  std::vector layers{make_layer("mla_decode", axes), append_to("latent")};
  if (!shape.contains("topk")) return layers;
  axes.emplace_back("k", as_text(shape["topk"]));
  const Json& indexer = shape["indexer"];
  if (!indexer.is_null()) {
    layers.push_back(make_layer("paged_mqa_logits", {{"heads", as_text(indexer["heads"])},
                                                     {"dim", as_text(indexer["dim"])}}));
    layers.push_back(make_layer("topk", {axes.back()}));
  }
  layers.push_back(make_layer("sparse_mla_decode", axes));
  if (!indexer.is_null()) layers.push_back(append_to("indexer", "8", as_text(indexer["dim"])));
  return layers;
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
    if (shape.contains("conv")) {
      kind.layers = recurrent_layers(shape);
    } else if (op != "paged_attention" && op != "mla_decode" && op != "sparse_mla_decode") {
      throw BadInput("kvgate has no such operator");
    } else {
      kind.layers = op == "paged_attention" ? attention_layers(shape) : latent_layers(shape);
    }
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
  // A layer that is not covered spoils the verdict already, and has many settings that are not
  // read.
  if (std::ranges::count(kinds, "", &LayerKind::why_uncovered) == std::ssize(kinds))
    workload.unread = config.unread_settings();
  return workload;
}

}  // namespace kvgate::harness
