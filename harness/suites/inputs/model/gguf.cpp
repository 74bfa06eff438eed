// GGUF's header: a count of typed keys and values, before any tensor.

#include <fstream>
#include "harness/core/json.hpp"
#include "harness/core/text.hpp"
#include "harness/suites/inputs/model/config.hpp"

namespace kvgate::harness {
namespace {

// A longer list is a vocabulary, and a longer text a template or a licence.
constexpr std::uint64_t max_kept = 4096;
constexpr std::uint64_t max_count = 1U << 26;

class HeaderReader {
 public:
  explicit HeaderReader(const Path& path) : path_(path), file_(path, std::ios::binary) {}

  bool is_gguf() {
    std::string magic(4, ' ');
    return file_.read(magic.data(), 4) && magic == "GGUF";
  }

  std::map<std::string, Json> read() {
    if (const auto version = number<std::uint32_t>(); version != 2 && version != 3) {
      throw BadInput("{}: expected a little-endian GGUF file of version 2 or 3, got {}",
                     path_.string(), version);
    }
    number<std::uint64_t>();  // Its tensors.
    std::map<std::string, Json> values;
    for (auto left = count(); left > 0; --left) {
      auto& slot = values[text()];
      slot = value(number<std::uint32_t>(), 0);
    }
    return values;
  }

 private:
  template <class Number>
  Number number() {
    Number value{};
    if (!file_.read(reinterpret_cast<char*>(&value), sizeof value))
      throw BadInput("{} ends within its header", path_.string());
    return value;
  }

  std::uint64_t count() {
    const auto value = number<std::uint64_t>();
    if (value > max_count)
      throw BadInput("{}: its header has a count of {}, and the limit is {}", path_.string(), value,
                     max_count);
    return value;
  }

  std::string text() {
    const auto bytes = static_cast<std::streamsize>(count());
    std::string kept(std::min<std::uint64_t>(bytes, max_kept), ' ');
    file_.read(kept.data(), std::ssize(kept)).ignore(bytes - std::ssize(kept));
    return kept;
  }

  Json value(std::uint32_t type, int depth) {
    switch (type) {
      case 0:
        return number<std::uint8_t>();
      case 1:
        return number<std::int8_t>();
      case 2:
        return number<std::uint16_t>();
      case 3:
        return number<std::int16_t>();
      case 4:
        return number<std::uint32_t>();
      case 5:
        return number<std::int32_t>();
      case 6:
        return number<float>();
      case 7:
        return number<std::uint8_t>() != 0 ? 1 : 0;
      case 8:
        return text();
      case 10:
        return number<std::uint64_t>();
      case 11:
        return number<std::int64_t>();
      case 12:
        return number<double>();
      default:
        break;
    }
    if (type != 9 || depth > 1)
      throw BadInput("{}: its header has a value of the unknown type {}", path_.string(), type);
    const auto item_type = number<std::uint32_t>();
    const auto items = count();
    auto list = Json::array();
    for (std::uint64_t i = 0; i < items; ++i) {
      auto item = value(item_type, depth + 1);
      if (items <= max_kept) list.push_back(std::move(item));
    }
    return list;
  }

  const Path& path_;
  std::ifstream file_;
};

const std::map<std::string, std::string> config_names{
    {"block_count", "num_hidden_layers"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.value_length", "v_head_dim"},
    {"attention.key_length_swa", "swa_head_dim"},
    {"attention.value_length_swa", "swa_v_head_dim"},
    {"attention.sliding_window", "sliding_window"},
    {"attention.sliding_window_pattern", "sliding_window_pattern"},
    {"attention.scale", "attention_multiplier"},
    {"attention.max_alibi_bias", "alibi"},
    {"attention.causal", "causal"},
    {"attention.shared_kv_layers", "num_kv_shared_layers"},
    {"attention.q_lora_rank", "q_lora_rank"},
    {"attention.kv_lora_rank", "kv_lora_rank"},
    {"attention.key_length_mla", "qk_head_dim"},
    {"attention.value_length_mla", "v_dim"},
    {"attention.indexer.head_count", "index_n_heads"},
    {"attention.indexer.key_length", "index_head_dim"},
    {"attention.indexer.top_k", "index_topk"},
    {"ssm.conv_kernel", "conv_kernel"}};

// GGUF keeps the sizes of both kinds of recurrent layer under Mamba's names.
void name_recurrent_layers(Json& config) {
  const auto size = [&](const char* key) { return config.value(key, Index{0}); };
  const Index heads = size("ssm.time_step_rank");
  if (heads == 0) return;
  const auto family = config.at("model_type").get<std::string>();
  if (family.starts_with("qwen3")) {
    config.update({{"linear_num_key_heads", size("ssm.group_count")},
                   {"linear_num_value_heads", heads},
                   {"linear_key_head_dim", size("ssm.state_size")},
                   {"linear_value_head_dim", size("ssm.inner_size") / heads}});
    config.emplace("full_attention_interval", 4);
    return;
  }
  if (size("ssm.group_count") > 0) {
    config.update({{"mamba_num_heads", heads},
                   {"mamba_head_dim", size("ssm.inner_size") / heads},
                   {"n_groups", size("ssm.group_count")},
                   {"ssm_state_size", size("ssm.state_size")}});
  }
  const Json kv_heads = config.value("num_key_value_heads", Json());
  const Json widths = config.value("feed_forward_length", Json());
  for (std::size_t layer = 0; kv_heads.is_array() && layer < kv_heads.size(); ++layer) {
    const bool is_mlp =
        family.starts_with("nemotron_h") && widths.is_array() && widths.at(layer) != 0;
    config["layer_types"].push_back(kv_heads[layer] != 0 ? "attention" : is_mlp ? "mlp" : "mamba");
  }
}

void name_latent_layers(Json& config) {
  if (!config.contains("kv_lora_rank")) return;
  const auto rope = config.at("rope.dimension_count").get<Index>();
  const Index dim = config.value("qk_head_dim", config.value("head_dim", Index{0}));
  config.update({{"qk_rope_head_dim", rope}, {"qk_nope_head_dim", dim - rope}});
  if (!config.contains("rope.scaling.yarn_log_multiplier")) return;
  config["rope_scaling"] = {
      {"factor", config.value("rope.scaling.factor", 1.0)},
      {"mscale_all_dim", 10 * config["rope.scaling.yarn_log_multiplier"].get<double>()}};
}

}  // namespace

std::optional<std::string> gguf_as_json(const Path& path) try {
  // A pipe can be read only once, and holds no GGUF file.
  if (std::error_code ignored; !is_regular_file(path, ignored)) return std::nullopt;
  HeaderReader reader(path);
  if (!reader.is_gguf()) return std::nullopt;
  note_input(path);
  auto values = reader.read();
  const auto architecture = values["general.architecture"].get<std::string>();
  auto family = architecture;
  std::ranges::replace(family, '-', '_');
  Json config{{"model_type", family}};
  for (const auto& [key, value] : values) {
    if (!key.starts_with(architecture + ".") || config.size() > max_kept) continue;
    const auto name = key.substr(architecture.size() + 1);
    config[config_names.contains(name) ? config_names.at(name) : name] = value;
  }
  // The blocks that predict further tokens are counted, and are no part of a decode step.
  const auto layers =
      config.at("num_hidden_layers").get<Index>() - config.value("nextn_predict_layers", Index{0});
  config["num_hidden_layers"] = layers;
  // Gemma 2's and Gemma 3's largest have a scale of their own, which GGUF leaves to the reader.
  if ((family == "gemma2" && layers == 46) || (family == "gemma3" && layers == 62)) {
    config["query_pre_attn_scalar"] =
        config.at("hidden_size").get<double>() / config.at("num_attention_heads").get<double>();
  }
  if (family == "llama4") config.erase("sliding_window"), config["attention_chunk_size"] = 8192;
  name_recurrent_layers(config);
  name_latent_layers(config);
  return dump(config);
} catch (const Json::exception& error) {
  throw BadInput("{}: a key of its header is missing or of another type: {}", path.string(),
                 error.what());
}

}  // namespace kvgate::harness
