#include "harness/suites/inputs/model.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "harness/core/field.hpp"

namespace kvgate::harness {
namespace {

using Names = std::vector<std::string>;
using std::to_string;

const Names head_counts{"num_attention_heads", "n_head", "n_heads", "num_heads"};
constexpr Index most_width = 1 << 20;

std::optional<Field> find_any(const Field& object, const Names& names) {
  for (const auto& name : names) {
    if (auto field = object.find(name)) return field;
  }
  return std::nullopt;
}

// A multimodal model nests its language model's settings.
Field text_model(const Field& config) {
  const auto nested =
      find_any(config, {"text_config", "llm_config", "language_config", "thinker_config"});
  return nested ? text_model(*nested) : config;
}

struct Kind {
  bool sliding;
  std::optional<Field> own = {};  // Settings of this one layer.
};

class Model {
 public:
  Model(Field config, Index ranks) : config_(std::move(config)), ranks_(ranks) {
    const auto type = config_.find("model_type");
    type_ = type ? type->text() : "";
    heads_ = required(head_counts).integer(1, most_width);
    if (heads_ % ranks_ != 0) {
      config_.fail(fmt::format("--tp {} does not divide its {} attention heads", ranks_, heads_));
    }
  }

  Workload workload() {
    if (config_.find("compress_ratios")) {
      config_.at("compress_ratios").fail("compressed attention layers cannot be derived yet");
    }
    if (config_.find("kv_lora_rank")) {
      add_latent_layers();
    } else {
      for (const auto& kind : layer_kinds()) add_attention_layer(kind);
    }
    const auto context =
        find_any(config_, {"max_position_embeddings", "n_positions", "max_seq_len", "seq_length"});
    return {layers_, context ? std::min(context->integer(1), max_model_context) : 0};
  }

 private:
  Field required(const Names& names) const {
    if (auto field = find_any(config_, names)) return *field;
    config_.fail(fmt::format("'{}' is missing", names.front()));
  }

  static bool is_set(const Field& object, const std::string& flag) {
    const auto field = object.find(flag);
    return field && field->boolean();
  }

  void add(const std::string& op, const Pairs& axes) {
    keep(config_.blame([&] { return make_layer(op, axes); }));
  }

  // An axis that the target lacks keeps its default. The suite picks a format that the target has.
  void add_append(const char* target, const std::string& kv_heads = "8",
                  const std::string& dim = "128") {
    keep({"kv_append", {{"target", target}, {"kv_heads", kv_heads}, {"dim", dim}}});
  }

  void keep(Layer layer) {
    if (std::ranges::count(layers_, layer) == 0) layers_.push_back(std::move(layer));
  }

  std::vector<Kind> layer_kinds() const {
    if (const auto types = config_.find("layer_types")) return listed_kinds(*types);
    if (config_.find("per_layer_config")) required({"layer_types"});
    std::vector<Kind> kinds;
    for (const bool sliding : implied_windows()) kinds.push_back({sliding});
    return kinds;
  }

  // For each kind of layer, whether it has a sliding window.
  std::set<bool> implied_windows() const {
    const auto switched = config_.find("use_sliding_window");
    if (!config_.find("sliding_window") || (switched && !switched->boolean())) return {false};
    if (const auto first_sliding = config_.find("max_window_layers")) {
      const Index full = first_sliding->integer(0);
      return {full == 0, full < config_.at("num_hidden_layers").integer(1)};
    }
    const bool alternates = type_.starts_with("gemma") || type_ == "cohere2" ||
                            type_ == "gpt_oss" || config_.find("sliding_window_pattern");
    return {true, !alternates};
  }

  std::vector<Kind> listed_kinds(const Field& types) const {
    // A chunked layer decodes as a full one does, over its last chunk.
    const Names paged{"sliding_attention", "full_attention", "attention", "chunked_attention"};
    Names known{"linear_attention", "mamba", "conv"};
    known.insert(known.end(), paged.begin(), paged.end());
    std::map<Index, Field> own;
    if (const auto all = config_.find("per_layer_config")) {
      for (const auto& key : all->keys()) {
        if (!parse_integer(key)) all->at(key).fail("expected the number of a layer as the key");
        own.emplace(*parse_integer(key), all->at(key));
      }
    }
    std::vector<Kind> kinds;
    Index number = 0;
    for (const auto& layer : types.list()) {
      const auto type = layer.text();
      const auto settings = own.find(number++);
      if (std::ranges::count(known, type) == 0) layer.fail(unknown("layer type", type, known));
      if (std::ranges::count(paged, type) == 0) continue;
      kinds.push_back({type == paged.front()});
      if (settings != own.end()) kinds.back().own = settings->second;
    }
    if (kinds.empty()) types.fail("no layer has a KV cache");
    std::ranges::stable_sort(kinds, {}, &Kind::sliding);
    return kinds;
  }

  std::optional<Field> setting(const Kind& kind, const Names& names) const {
    const auto own = kind.own ? find_any(*kind.own, names) : std::nullopt;
    return own ? own : find_any(config_, names);
  }

  Index kv_heads(const Kind& kind) const {
    Names names{"num_key_value_heads", "num_kv_heads", "n_kv_heads", "multi_query_group_num"};
    if (kind.sliding) {
      names.insert(names.begin(), "swa_num_key_value_heads");
    } else if (is_set(config_, "attention_k_eq_v")) {
      names.insert(names.begin(), "num_global_key_value_heads");
    }
    const auto given = setting(kind, names);
    const bool one = is_set(config_, "multi_query") && !is_set(config_, "new_decoder_architecture");
    const Index count = one ? 1 : given ? given->integer(1, heads_) : heads_;
    if (heads_ % count != 0) {
      given->fail(fmt::format("{} does not divide the {} attention heads", count, heads_));
    }
    // Ranks share the KV heads out, or else each has a copy of one.
    if (count % ranks_ != 0 && ranks_ % count != 0) {
      config_.fail(fmt::format("--tp {} does not go with its {} KV heads", ranks_, count));
    }
    return std::max<Index>(count / ranks_, 1);
  }

  Index head_dim(const Kind& kind) const {
    const Names names{kind.sliding ? "swa_head_dim" : "global_head_dim", "head_dim", "kv_channels"};
    if (const auto given = setting(kind, names)) return given->integer(1, most_width);
    // These families have a default of their own, which is not the quotient below.
    if (type_.starts_with("gemma") || type_ == "qwen3" || type_ == "gpt_oss")
      required({"head_dim"});
    const auto width = required({"hidden_size", "n_embd", "n_embed", "d_model"});
    if (width.integer(1, most_width) % heads_ != 0) {
      width.fail(fmt::format("not a multiple of the {} heads, and 'head_dim' is missing", heads_));
    }
    return width.integer(1) / heads_;
  }

  double attention_scale(double usual) const {
    if (const auto given = config_.find("attention_multiplier")) return given->real(0);
    if (const auto given = config_.find("query_pre_attn_scalar")) {
      return 1 / std::sqrt(given->real(1));
    }
    return type_.starts_with("gemma3n") || type_.starts_with("gemma4") ? 1 : usual;
  }

  void add_attention_layer(const Kind& kind) {
    if (const auto heads = kind.own ? find_any(*kind.own, head_counts) : std::nullopt) {
      heads->fail("layers with their own number of heads cannot be derived yet");
    }
    const Index dim = head_dim(kind);
    const auto window = kind.sliding ? setting(kind, {"sliding_window"}) : std::nullopt;
    if (kind.sliding && !window) required({"sliding_window"});
    if (const auto v_dim = config_.find("v_head_dim"); v_dim && v_dim->integer(1) != dim) {
      v_dim->fail(fmt::format("paged_attention needs V as wide as K, which is {}", dim));
    }
    const double usual = 1 / std::sqrt(dim);
    const auto softcap = config_.find("attn_logit_softcapping");
    const auto attention = config_.find("attn_config");
    const bool alibi =
        type_ == "bloom" || is_set(config_, "alibi") || (attention && is_set(*attention, "alibi"));
    const auto kv = to_string(kv_heads(kind));
    add("paged_attention", {{"heads", to_string(heads_ / ranks_)},
                            {"kv_heads", kv},
                            {"dim", to_string(dim)},
                            {"scale", scale_text(attention_scale(usual), usual)},
                            {"window", window ? to_string(window->integer(1)) : "none"},
                            {"softcap", softcap && softcap->real(0) > 0 ? softcap->word() : "none"},
                            {"sinks", type_ == "gpt_oss" ? "on" : "off"},
                            {"alibi", alibi ? "on" : "off"}});
    add_append("heads", kv, to_string(dim));
  }

  // It follows the head dim before absorption, and YaRN's correction to Q and to K.
  double latent_scale() const {
    const Index dim = config_.at("qk_nope_head_dim").integer(1, most_width) +
                      config_.at("qk_rope_head_dim").integer(1, most_width);
    const auto rope = find_any(config_, {"rope_scaling", "rope_parameters"});
    const auto strength = rope ? rope->find("mscale_all_dim") : std::nullopt;
    const double yarn =
        strength ? 1 + 0.1 * strength->real(0) * std::log(rope->at("factor").real(1)) : 1;
    return yarn * yarn / std::sqrt(dim);
  }

  // The latent cache cannot be cut by head, and the indexer's heads are summed: every rank has both
  // whole.
  void add_latent_layers() {
    for (const auto& [name, size] : {std::pair{"kv_lora_rank", 512}, {"qk_rope_head_dim", 64}}) {
      if (config_.at(name).integer(0) == size) continue;
      config_.at(name).fail(fmt::format("mla_decode has only {}", size));
    }
    Pairs shape{{"heads", to_string(heads_ / ranks_)},
                {"scale", scale_text(latent_scale(), usual_mla_scale)}};
    add("mla_decode", shape);
    add_append("latent");
    if (!config_.find("index_topk")) return;
    const auto dim = to_string(config_.at("index_head_dim").integer(1));
    add("paged_mqa_logits",
        {{"heads", to_string(config_.at("index_n_heads").integer(1))}, {"dim", dim}});
    shape.emplace_back("k", to_string(config_.at("index_topk").integer(1)));
    add("topk", {shape.back()});
    add("sparse_mla_decode", shape);
    add_append("indexer", "8", dim);
  }

  Field config_;
  Index ranks_;
  std::string type_;
  Index heads_ = 0;
  std::vector<Layer> layers_;
};

}  // namespace

Workload read_model(const Path& path, Index ranks) {
  std::error_code ignored;
  const auto config = Field::read(is_directory(path, ignored) ? path / "config.json" : path);
  return Model(text_model(config), ranks).workload();
}

}  // namespace kvgate::harness
