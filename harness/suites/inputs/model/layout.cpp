#include "harness/suites/inputs/model/layout.hpp"

#include <algorithm>

namespace kvgate::harness {
namespace {

using Mixers = std::vector<Mixing>;
using enum Mixer;

constexpr Index max_layers = 4096;
const Names type_lists{"layer_types", "layers_block_type", "block_types", "attention_layers"};

Mixing linear_mixer(const Config& config) {
  if (config.find({"linear_num_value_heads", "linear_attn_config"})) return {delta_rule};
  return {other, "linear_attention"};
}

Mixers named_mixers(const Config& config, const std::string& type) {
  if (type == "full_attention" || type == "attention" || type == "global" || type == "*")
    return {{full}};
  if (type == "sliding_attention" || type == "local") return {{sliding}};
  if (type == "chunked_attention") return {{chunked}};
  if (type == "linear_attention" && !config.find({"mamba_num_heads", "mamba_n_heads"}))
    return {linear_mixer(config)};
  if (type == "mamba" || type == "mamba2" || type == "M" || type == "linear_attention")
    return {{ssm}};
  if (type == "hybrid") return {{ssm}, {full}};
  if (type == "mlp" || type == "moe" || type == "-" || type == "E") return {};
  // A latent cache's other settings say what its layers are.
  if (config.find({"compress_ratios", "index_topk"}) && type.ends_with("_attention"))
    return {{full}};
  return {{other, type}};
}

// Where a list, a pattern or a period says which layers are recurrent.
std::optional<Mixers> hybrid_mixers(const Config& config, Index layer) {
  const auto unless = [](bool attends, Mixing mixing) {
    return Mixers{attends ? Mixing{full} : std::move(mixing)};
  };
  if (const auto pattern = config.find({"hybrid_override_pattern"})) {
    return named_mixers(
        config, pattern->text().substr(std::min<std::size_t>(layer, pattern->text().size()), 1));
  }
  if (const auto linear = config.find({"linear_attn_config"})) {
    // These count from 1.
    const auto listed = linear->at("kda_layers").list();
    return unless(
        std::ranges::none_of(listed, [&](auto& item) { return item.integer(0) == layer + 1; }),
        {delta_rule});
  }
  if (const auto period = config.find({"full_attention_interval", "layer_group_size"})) {
    return unless((layer + 1) % period->integer(1) == 0, linear_mixer(config));
  }
  if (const auto type = config.of_layer({"attn_type_list"}, layer))
    return unless(!type->is_off(), linear_mixer(config));
  if (config.find({"full_attn_idxs"}))
    return unless(config.lists({"full_attn_idxs"}, layer), {other, "conv"});
  if (config.find({"attn_layer_indices"}))
    return unless(config.lists({"attn_layer_indices"}, layer), {ssm});
  if (const auto period = config.find({"attn_layer_period"})) {
    return unless(layer % period->integer(1) == config.require({"attn_layer_offset"}).integer(0),
                  {ssm});
  }
  const auto& family = config.family();
  if (family == "falcon_h1") return Mixers{{ssm}, {full}};
  if (family.find("mamba") != std::string::npos) return Mixers{{ssm}};
  if (family.starts_with("rwkv") || family == "xlstm") return Mixers{{other, family}};
  return std::nullopt;
}

// Of a family whose every Nth layer is full, and the others slide; or 0.
Index usual_period(const std::string& family) {
  if (family.starts_with("gemma3n")) return 5;
  if (family.starts_with("gemma2") || family == "gpt_oss" || family == "vaultgemma") return 2;
  if (family.starts_with("gemma")) return 6;
  return family.starts_with("cohere2") || family == "olmo3" || family == "exaone4" ? 4 : 0;
}

bool slides(const Config& config, Index layer) {
  const auto switched = config.find({"use_sliding_window"});
  const auto first_sliding = config.find({"max_window_layers"});
  const auto pattern = config.of_layer(
      {"sliding_window_pattern", "hybrid_layer_pattern", "global_attn_every_n_layers"}, layer);
  const auto window = config.of_layer({"sliding_window", "sliding_window_size"}, layer);
  if (!window || window->is_off() || (switched && switched->is_off())) return false;
  if (config.require({"sliding_window", "sliding_window_size"}).is_list()) return true;
  if (pattern && pattern->is_text())
    return pattern->text().empty() || pattern->text()[layer % pattern->text().size()] == 'L';
  if (pattern &&
      config
          .require({"sliding_window_pattern", "hybrid_layer_pattern", "global_attn_every_n_layers"})
          .is_list())
    return !pattern->is_off();
  if (first_sliding) return layer >= first_sliding->integer(0);
  const Index period = pattern ? pattern->integer(1) : usual_period(config.family());
  return period == 0 || (layer + 1) % period != 0;
}

// Llama 4's layers without RoPE see every key.
bool is_chunked(const Config& config, Index layer) {
  if (!config.is_on("attention_chunk_size") || config.is_on("sliding_window")) return false;
  if (const auto has_rope = config.of_layer({"no_rope_layers"}, layer)) return !has_rope->is_off();
  return (layer + 1) % config.size_or({"no_rope_layer_interval"}, 4) != 0;
}

}  // namespace

std::optional<Index> layer_count(const Config& config) {
  const auto count = config.find(
      {"num_hidden_layers", "n_layer", "n_layers", "num_layers", "num_transformer_layers"});
  const auto listed = config.find({"layer_types", "layers_block_type", "block_configs"});
  if (listed && count && std::ssize(listed->list()) < count->integer(1, max_layers)) {
    listed->fail(
        fmt::format("it lists {} of the {} layers", listed->list().size(), count->integer(1)));
  }
  if (count) return count->integer(1, max_layers);
  if (listed) return std::min(std::ssize(listed->list()), max_layers);
  const auto pattern = config.find({"hybrid_override_pattern"});
  return pattern ? std::optional(std::min(std::ssize(pattern->text()), max_layers)) : std::nullopt;
}

std::vector<Mixing> mixers_of(const Config& config, Index layer) {
  if (config.is_on("is_encoder_decoder")) return {{full}, {other, "cross_attention"}};
  if (config.lists({"cross_attention_layers"}, layer)) return {{other, "cross_attention"}};
  // Both are read in any case, so that neither counts as unread.
  const bool implied_window = slides(config, layer);
  auto hybrid = hybrid_mixers(config, layer);
  if (const auto types = config.find(type_lists)) {
    // RecurrentGemma's list repeats.
    const Index length = std::max<Index>(std::ssize(types->list()), 1);
    return named_mixers(config,
                        config.of_layer(type_lists, layer % length).value_or(*types).text());
  }
  if (const auto block = config.of_layer({"block_configs"}, layer)) {
    const auto attention = block->at("attention");
    const auto is_on = [&](const char* key) {
      return attention.find(key) && !attention.at(key).is_off();
    };
    if (is_on("no_op") || is_on("replace_with_linear")) return {};
    if (is_on("num_sink_tokens")) return {{other, "attention_with_sink_tokens"}};
    return {{is_on("window_length") ? sliding : full}};
  }
  if (hybrid && (hybrid->size() != 1 || hybrid->front().mixer != full)) return *hybrid;
  // GGUF gives such a layer no heads.
  if (const auto heads = config.of_layer({"num_key_value_heads"}, layer);
      heads && heads->is_off()) {
    return config.find({"shortconv.l_cache"}) ? Mixers{{other, "conv"}} : Mixers{};
  }
  return {{implied_window ? sliding : is_chunked(config, layer) ? chunked : full}};
}

}  // namespace kvgate::harness
