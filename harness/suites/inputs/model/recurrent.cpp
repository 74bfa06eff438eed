#include "harness/suites/inputs/model/recurrent.hpp"

#include "harness/core/json.hpp"

namespace kvgate::harness {

std::vector<Layer> recurrent_layers(const Json& shape) {
  const auto text = [&](const char* key) { return as_text(shape[key]); };
  Pairs axes;
  if (shape["operator"] == "ssm_update") {
    for (const char* key : {"heads", "groups", "dim", "state_size"})
      axes.emplace_back(key, text(key));
  } else {
    axes = {
        {"heads", text("value_heads")},
        {"key_heads", text("key_heads")},
        {"key_dim", text("key_dim")},
        {"value_dim", text("value_dim")},
        {"decay", text("gate")},
        {"lower_bound", shape["gate_lower_bound"].is_null() ? "none" : text("gate_lower_bound")},
        {"beta_scale", shape.contains("beta_scale") ? text("beta_scale") : "1"}};
  }
  const Json& conv = shape["conv"];
  return {make_layer(text("operator"), axes),
          make_layer("conv_update", {{"channels", as_text(conv["channels"])},
                                     {"width", as_text(conv["width"])},
                                     {"bias", conv["bias"] == true ? "on" : "off"}})};
}

}  // namespace kvgate::harness
