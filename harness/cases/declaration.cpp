#include "harness/cases/declaration.hpp"

#include <algorithm>

#include "harness/cases/axis.hpp"
#include "harness/core/error.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

// The keys are closed lists, as axes are. Those of arithmetic default to the tensor_core preset.
const std::vector<Axis>& keys() {
  static const std::vector<Axis> all{
      choice_axis("lse_base", {"e", "2"}, ""),
      choice_axis("lse_empty", {"-inf", "+inf"}, ""),
      choice_axis("lse_layout", {"token_head", "head_token"}, ""),
      choice_axis("lse_sink", {"included", "excluded"}, ""),
      choice_axis("lse_alibi", {"exact", "shifted"}, ""),
      choice_axis("logits_tail", {"untouched", "garbage", "-inf"}, ""),
      integer_axis("overhang", "0", 0, 65536, ""),
      integer_axis("row_alignment", "1", 1, 65536, ""),
      choice_axis(
          "alignment",
          {"16", "1", "2", "4", "8", "32", "64", "128", "256", "512", "1024", "2048", "4096"}, ""),
      choice_axis("workspace", {"arbitrary", "zeroed_once", "zeroed_each_call"}, ""),
      choice_axis("determinism", {"none", "rerun", "batch_invariant"}, ""),
      choice_axis("arithmetic", {"tensor_core", "fp32", "fp8_tensor_core"}, ""),
      choice_axis("scores", {"fp32", "fp8_mma"}, ""),
      choice_axis("q_scaling", {"exact", "rounded"}, ""),
      choice_axis("dequantise", {"exact", "rounded"}, ""),
      choice_axis("probabilities", {"output", "fp32", "fp16", "bf16", "e4m3"}, ""),
      integer_axis("prescale", "1", 1, 65536, ""),
      choice_axis("normaliser", {"exact", "rounded"}, ""),
      choice_axis("partials", {"fp32", "output"}, ""),
      integer_axis("split_tile", "0", 0, 65536, ""),
      choice_axis("exp", {"hardware", "polynomial"}, ""),
  };
  return all;
}

const std::map<std::string, std::string_view> presets{
    {"fp32", "scores=fp32,probabilities=fp32,prescale=1"},
    {"tensor_core", "scores=fp32,probabilities=output,prescale=1"},
    {"fp8_tensor_core", "scores=fp8_mma,probabilities=e4m3,prescale=256"},
};

const Axis& find_key(const std::string& name) {
  static const Axis padding = integer_axis("padding.TENSOR", "0", 0, 1 << 20, "");
  static const Axis compiles_on{"compiles_on", "", "",
                                [](const std::string& axes) { return axes; }};
  if (name.starts_with("padding.")) return padding;
  if (name == compiles_on.name) return compiles_on;
  const auto found = std::ranges::find(keys(), name, &Axis::name);
  if (found != keys().end()) return *found;
  std::vector<std::string> names{padding.name, compiles_on.name};
  for (const auto& key : keys()) names.push_back(key.name);
  throw BadInput("{}", unknown("key", name, names));
}

}  // namespace

Declaration::Declaration() {
  for (const auto& key : keys()) values_[key.name] = key.fallback;
}

Declaration Declaration::with(std::string_view changes) const {
  auto pairs = parse_pairs(changes);
  std::ranges::stable_partition(pairs, [](const auto& pair) { return pair.first == "arithmetic"; });
  Declaration changed = *this;
  for (const auto& [name, value] : pairs) {
    const auto& key = find_key(name);
    try {
      changed.values_[name] = key.canonical(value);
    } catch (const BadInput& error) {
      throw BadInput("{}: {}", name, error.what());
    }
    if (name == "arithmetic") changed = changed.with(presets.at(value));
  }
  return changed;
}

Index Declaration::integer(const std::string& key) const { return std::stoll(text(key)); }

std::vector<std::string> Declaration::compiles_on() const {
  if (!values_.contains("compiles_on")) return {};
  return split(text("compiles_on"), '+');
}

Index Declaration::padding(const std::string& tensor) const {
  const auto key = "padding." + tensor;
  return values_.contains(key) ? integer(key) : 0;
}

}  // namespace kvgate::harness
