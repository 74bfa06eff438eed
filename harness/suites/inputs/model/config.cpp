#include "harness/suites/inputs/model/config.hpp"

#include <algorithm>
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

constexpr std::uintmax_t max_config_bytes = 64U << 20;

// Python writes these, and JSON has no word for them.
std::string without_infinities(const std::string& text) {
  std::string json;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
      if (quoted || text.compare(at, word.size(), word) != 0) continue;
      json += "null";
      at += word.size();
    }
    if (at == text.size()) break;
    if (text[at] == '"') quoted = !quoted;
    if (text[at] == '\\') json += text[at++];
    json += text[at];
  }
  return json;
}

// A multimodal model nests its language model's settings.
Field text_model(const Field& config) {
  const auto nested =
      find_any(config, {"text_config", "llm_config", "language_config", "thinker_config"});
  return nested ? text_model(*nested) : config;
}

Field read_fields(Path path) {
  if (std::error_code ignored; is_directory(path, ignored)) path /= "config.json";
  const auto header = gguf_as_json(path);
  return text_model(Field::parse(
      header ? *header : without_infinities(read_text(path, max_config_bytes)), path.string()));
}

}  // namespace

std::optional<Field> find_any(const Field& object, const Names& names) {
  for (const auto& name : names) {
    if (auto field = object.find(name)) return field;
  }
  return std::nullopt;
}

Config::Config(const Path& path) : fields_(read_fields(path)) {
  if (const auto type = find({"model_type"})) family_ = type->text();
}

std::optional<Field> Config::find(const Names& names) const {
  asked_.insert(names.begin(), names.end());
  for (const auto& name : names) {
    const auto [known, fresh] = found_.try_emplace(name);
    if (fresh) known->second = fields_.find(name);
    if (known->second) return known->second;
  }
  return std::nullopt;
}

Field Config::require(const Names& names) const {
  if (auto field = find(names)) return *field;
  fields_.fail(fmt::format("'{}' is missing", names.front()));
}

Index Config::size_or(const Names& names, Index fallback) const {
  return find(names) ? size(names) : fallback;
}

bool Config::is_on(const std::string& name) const {
  const auto field = find({name});
  return field && !field->is_off();
}

const std::vector<Field>& Config::items_of(const Field& list) const {
  const auto [known, fresh] = lists_.try_emplace(list.place());
  if (fresh) known->second = list.list();
  return known->second;
}

std::optional<Field> Config::of_layer(const Names& names, Index layer) const {
  auto field = find(names);
  if (!field || !field->is_list()) return field;
  const auto& items = items_of(*field);
  if (layer >= std::ssize(items) || items[layer].is_null()) return std::nullopt;
  return items[layer];
}

bool Config::lists(const Names& names, Index number) const {
  const auto field = find(names);
  return field && std::ranges::any_of(items_of(*field),
                                      [&](const Field& item) { return item.integer(0) == number; });
}

std::vector<std::string> Config::unread_settings() const {
  const Names telling{"*window*",         "*sink",
                      "*sinks",           "*sink_*",
                      "*sinks_*",         "*sparse_a*",
                      "*attention_type*", "*attn_type*",
                      "*attn_layer*",     "*attention_layer*",
                      "*layer*_pattern*", "*layer*_types",
                      "*block_type*",     "*hybrid*",
                      "*kv_head*",        "*key_value_head*",
                      "*n*_query_*",      "*attention_groups*",
                      "*head_dim*",       "*head_size*",
                      "*mamba*",          "*ssm*",
                      "linear_att*",      "*lightning*",
                      "*compress*",       "*chunk_att*",
                      "*chunked*",        "*attn*softcap*",
                      "*alibi*",          "*attention_scale*",
                      "*attn_scale*",     "*softmax_scale*",
                      "scale_attn_by*",   "attention.*",
                      "*rwkv*",           "*recurren*"};
  const Names harmless{
      "*rope*",  "*rotary*", "*norm*", "*mlp*",     "*moe*",   "*ffn*",     "*vision*",
      "*audio*", "*video*",  "*mtp*",  "*dropout*", "*quant*", "*epsilon*", "*compression_config"};
  std::vector<std::string> unread;
  for (const auto& key : fields_.keys()) {
    const auto matches = [&](const std::string& glob) { return matches_glob(glob, key); };
    if (asked_.contains(key) || key.starts_with('_') || std::ranges::none_of(telling, matches) ||
        std::ranges::any_of(harmless, matches))
      continue;
    if (!fields_.at(key).is_off()) unread.push_back(key);
  }
  return unread;
}

}  // namespace kvgate::harness
