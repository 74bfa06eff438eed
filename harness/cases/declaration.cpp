#include "harness/cases/declaration.hpp"

#include <algorithm>

#include "harness/cases/axis.hpp"
#include "harness/core/error.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

constexpr std::string_view only_prefix = "only.";
constexpr std::string_view cut_prefix = "cut.";

Axis choice_key(const char* name, std::vector<std::string> choices) {
  return choice_axis(AxisRole::option, name, std::move(choices), "");
}

Axis integer_key(const char* name, Index least, Index most) {
  return integer_axis(AxisRole::option, name, std::to_string(least), {least, most}, "");
}

// The keys are closed lists, as axes are. Those of arithmetic default to the tensor_core preset.
const std::vector<Axis>& keys() {
  static const std::vector<Axis> all{
      choice_key("lse_base", {"e", "2"}),
      choice_key("lse_empty", {"-inf", "+inf"}),
      choice_key("lse_layout", {"token_head", "head_token"}),
      choice_key("lse_sink", {"included", "excluded"}),
      choice_key("lse_alibi", {"exact", "shifted"}),
      choice_key("logits_tail", {"untouched", "garbage", "-inf"}),
      integer_key("overhang", 0, 65536),
      integer_key("row_alignment", 1, 65536),
      choice_key("alignment", {"16", "1", "2", "4", "8", "32", "64", "128", "256", "512", "1024",
                               "2048", "4096"}),
      choice_key("kv_pools", {"apart", "stacked", "paired", "packed"}),
      choice_key("workspace", {"arbitrary", "zeroed_once", "zeroed_each_call"}),
      choice_key("page_tail", {"any", "finite"}),
      choice_key("freed_pages", {"any", "finite"}),
      choice_key("determinism", {"none", "rerun", "batch_invariant"}),
      choice_key("arithmetic", {"tensor_core", "fp32", "fp8_tensor_core"}),
      choice_key("scores", {"fp32", "fp8_mma"}),
      choice_key("q_scaling", {"exact", "rounded", "int8"}),
      choice_key("dequantise", {"exact", "rounded"}),
      choice_key("probabilities", {"output", "fp32", "fp16", "bf16", "e4m3"}),
      integer_key("prescale", 1, 65536),
      choice_key("normaliser", {"exact", "rounded"}),
      choice_key("partials", {"fp32", "output"}),
      integer_key("split_tile", 0, 65536),
      choice_key("exp", {"hardware", "polynomial"}),
      choice_key("null_slot", {"untouched", "scratch"}),
      choice_key("carry", {"fp32", "rounded"}),
      choice_key("products", {"fp32", "rounded"}),
      choice_key("ties", {"all", "first", "any"}),
      choice_key("top_p_mass", {"kept", "whole"}),
  };
  return all;
}

const std::map<std::string, std::string_view> presets{
    {"fp32", "scores=fp32,probabilities=fp32,prescale=1"},
    {"tensor_core", "scores=fp32,probabilities=output,prescale=1"},
    {"fp8_tensor_core", "scores=fp8_mma,probabilities=e4m3,prescale=256"},
};

const Axis& find_key(const std::string& name) {
  static const Axis padding = integer_key("padding.TENSOR", 0, 1 << 20);
  static const Axis cut = integer_key("cut.TENSOR", 1, 1 << 20);
  static const Axis compiles_on{AxisRole::option, "compiles_on", "", "",
                                [](const std::string& axes) { return axes; }};
  static const Axis only{AxisRole::option, "only.AXIS", "", "", compiles_on.canonical};
  static const Axis oldest_gpu = choice_key("oldest_gpu", {"sm_70", "sm_75", "sm_80", "sm_90"});
  if (name == oldest_gpu.name) return oldest_gpu;
  if (name.starts_with("padding.")) return padding;
  if (name.starts_with(cut_prefix)) return cut;
  if (name.starts_with(only_prefix)) return only;
  if (name == compiles_on.name) return compiles_on;
  const auto found = std::ranges::find(keys(), name, &Axis::name);
  if (found != keys().end()) return *found;
  std::vector<std::string> names{padding.name, cut.name, compiles_on.name, only.name,
                                 oldest_gpu.name};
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

std::optional<Index> Declaration::oldest_gpu() const {
  if (!values_.contains("oldest_gpu")) return std::nullopt;
  return parse_integer(split(text("oldest_gpu"), '_').back());
}

std::map<std::string, std::vector<std::string>> Declaration::only() const {
  std::map<std::string, std::vector<std::string>> limits;
  for (const auto& [key, value] : values_) {
    if (key.starts_with(only_prefix)) limits[key.substr(only_prefix.size())] = split(value, '+');
  }
  return limits;
}

std::map<std::string, Index> Declaration::cuts() const {
  std::map<std::string, Index> widths;
  for (const auto& [key, value] : values_) {
    if (key.starts_with(cut_prefix)) widths[key.substr(cut_prefix.size())] = std::stoll(value);
  }
  return widths;
}

Index Declaration::padding(const std::string& tensor) const {
  const auto key = "padding." + tensor;
  return values_.contains(key) ? integer(key) : 0;
}

std::map<std::string, std::string> Declaration::changes_from(const Declaration& other) const {
  std::map<std::string, std::string> changes;
  std::ranges::set_difference(values_, other.values_, std::inserter(changes, changes.end()));
  return changes;
}

const std::vector<CachePromise>& cache_promises() {
  static const std::vector<CachePromise> all{
      {"page_tail", "the tail of a request's last page",
       "vLLM clears a new page only beside state layers or mixed cache types, SGLang only in its "
       "shared pool, and TensorRT-LLM only V's tail, in an unquantised cache"},
      {"freed_pages", "a page that the request does not hold, as one before the window",
       "vLLM and SGLang point such entries at a null page, which starts as zeros but may not stay "
       "so, and TensorRT-LLM gives them no valid page"}};
  return all;
}

}  // namespace kvgate::harness
