#include "harness/cases/datasets.hpp"

#include <map>

#include "harness/core/files.hpp"
#include "harness/core/json.hpp"

namespace kvgate::harness {
namespace {

const std::map<std::string, std::vector<Index>>& traces() {
  static const auto all = [] {
    std::map<std::string, std::vector<Index>> quantiles;
    const auto document = read_json(share_folder() / "datasets/lengths.json");
    for (const auto& [name, trace] : document.at("traces").items()) {
      trace.at("quantiles").get_to(quantiles[name]);
    }
    return quantiles;
  }();
  return all;
}

}  // namespace

std::vector<std::string> trace_names() {
  std::vector<std::string> names;
  for (const auto& trace : traces()) names.push_back(trace.first);
  return names;
}

const std::vector<Index>& trace_quantiles(const std::string& trace) { return traces().at(trace); }

std::vector<ModelShape> model_shapes(const std::string& op) {
  std::vector<ModelShape> shapes;
  const auto document = read_json(share_folder() / "datasets/models.json");
  for (const auto& [name, model] : document.at("models").items()) {
    for (const auto& layer : model.value(op, Json::array())) {
      auto& shape = shapes.emplace_back(ModelShape{name, {}});
      for (const auto& [axis, value] : layer.items()) shape.axes.emplace_back(axis, as_text(value));
    }
  }
  return shapes;
}

}  // namespace kvgate::harness
