#include "harness/suites/inputs/model/shapes.hpp"

#include <cmath>
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

const Names head_counts{"num_attention_heads", "n_head", "n_heads", "num_heads", "num_query_heads"};
const Names hidden_sizes{"hidden_size", "n_embd", "n_embed", "d_model"};

class LayerShape {
 public:
  LayerShape(const Config& config, Index layer, Mixer mixer, Index ranks)
      : config_(config),
        layer_(layer),
        sliding_(mixer == Mixer::sliding),
        mixer_(mixer),
        ranks_(ranks) {
    for (const auto& settings :
         {own_settings(), of_block(), of_other_type(), config.find({"attn_config"})}) {
      if (settings) nested_.push_back(*settings);
    }
  }

  Json attention() const {
    if (config_.find({"compress_ratios"})) return two_pools();
    if (config_.find({"kv_lora_rank"})) return latent();
    const Index dim = head_dim();
    const auto v_dim = setting({sliding_ ? "swa_v_head_dim" : "", "v_head_dim"});
    const auto softcap = config_.find({"attn_logit_softcapping", "attn_logit_softcap"});
    const auto& family = config_.family();
    config_.find({"swa_num_attention_heads", "swa_num_key_value_heads", "swa_head_dim",
                  "swa_v_head_dim", "global_head_dim", "num_global_key_value_heads",
                  "add_swa_attention_sink_bias", "add_full_attention_sink_bias"});
    Json shape{
        {"operator", "paged_attention"},
        {"heads", per_rank(heads(), "attention heads")},
        {"kv_heads", kv_heads()},
        {"dim", dim},
        {"v_dim", v_dim ? size_of(*v_dim) : dim},
        {"scale", scale(dim)},
        {"window", sliding_ ? Json(window()) : Json()},
        {"chunk", mixer_ == Mixer::chunked ? Json(config_.size({"attention_chunk_size"})) : Json()},
        {"sinks", family == "gpt_oss" || config_.is_on(sliding_ ? "add_swa_attention_sink_bias"
                                                                : "add_full_attention_sink_bias")}};
    if (softcap && softcap->real(0) > 0) shape["softcap"] = softcap->real(0);
    if (const auto alibi = setting({"alibi"}); family == "bloom" || (alibi && !alibi->is_off()))
      shape["alibi"] = true;
    select_blocks(shape);
    return shape;
  }

  Json delta_rule() const {
    const auto kimi = config_.find({"linear_attn_config"});
    const auto size = [&](const char* own, const char* kimis) {
      return kimi ? size_of(kimi->at(kimis)) : config_.size({own});
    };
    const Index key_heads = per_rank(size("linear_num_key_heads", "num_heads"), "key heads");
    const Index value_heads = per_rank(size("linear_num_value_heads", "num_heads"), "value heads");
    const Index key_dim = size("linear_key_head_dim", "head_dim");
    const Index value_dim = size("linear_value_head_dim", "head_dim");
    const auto least = kimi ? kimi->find("gate_lower_bound") : std::nullopt;
    const Index width = kimi ? size_of(kimi->at("short_conv_kernel_size"))
                             : config_.size({"linear_conv_kernel_dim", "conv_kernel"});
    Json shape{{"operator", "delta_rule_decode"},
               {"gate", kimi ? "channel" : "head"},
               {"gate_lower_bound", least ? Json(least->real(-1e30)) : Json()},
               {"key_heads", key_heads},
               {"value_heads", value_heads},
               {"key_dim", key_dim},
               {"value_dim", value_dim},
               {"state", {value_heads, value_dim, key_dim}},
               {"conv",
                {{"channels", 2 * key_heads * key_dim + value_heads * value_dim},
                 {"width", width},
                 {"bias", false}}}};
    read_state_formats();
    const auto doubled = config_.find({"linear_allow_neg_eigval", "allow_neg_eigval"});
    if (doubled && !doubled->is_off()) shape["beta_scale"] = 2;
    return shape;
  }

  Json ssm() const {
    const bool alone = config_.family() == "mamba2";
    const auto listed = config_.find(
        {"mamba_num_heads", "mamba_n_heads", "n_mamba_heads", alone ? "num_heads" : ""});
    if (!listed) return {{"operator", "mamba1_update"}};
    const auto given =
        config_.find({"mamba_head_dim", "mamba_d_head", "mamba_headdim", alone ? "head_dim" : ""});
    const auto inner = config_.find({"mamba_d_ssm"});
    const Index dim = given && !given->is_text() ? size_of(*given)
                      : inner ? size_of(*inner) / size_of(*listed)
                              : config_.size({"mamba_expand", "expand"}) *
                                    config_.size(hidden_sizes) / size_of(*listed);
    read_state_formats();
    // These are of the projections, of prefill, or of the choice of kernels.
    for (const char* name :
         {"mamba_expand", "mamba_proj_bias", "mamba_chunk_size", "use_mamba_kernels",
          "ssm_in_multiplier", "ssm_multipliers", "ssm_out_multiplier"})
      config_.find({name});
    // Any other activation stays unread, and so is reported.
    const auto activation = config_.fields().find("mamba_hidden_act");
    if (activation && (activation->word() == "silu" || activation->word() == "swish"))
      config_.find({"mamba_hidden_act"});
    const Index heads = per_rank(size_of(*listed), "Mamba heads");
    const Index groups =
        ceil_div(config_.size_or({"n_groups", "mamba_n_groups", "mamba_ngroups"}, 1), ranks_);
    const Index state = config_.size({"ssm_state_size", "mamba_d_state", "state_size"});
    const auto bias = config_.find({"use_conv_bias", "mamba_conv_bias"});
    return {{"operator", "ssm_update"},
            {"heads", heads},
            {"dim", dim},
            {"groups", groups},
            {"state_size", state},
            {"state", {heads, dim, state}},
            {"conv",
             {{"channels", heads * dim + 2 * groups * state},
              {"width", config_.size({"conv_kernel", "mamba_d_conv"})},
              {"bias", !bias || !bias->is_off()}}}};
  }

 private:
  static Index size_of(const Field& field) { return field.integer(1, Config::max_size); }

  // An engine may override them, so the suite has several formats whatever they say.
  void read_state_formats() const {
    for (const char* name : {"mamba_ssm_dtype", "mamba_ssm_cache_dtype"}) config_.find({name});
  }

  std::optional<Field> own_settings() const {
    const auto all = config_.find({"per_layer_config"});
    for (const auto& key : all ? all->keys() : Names()) {
      if (!parse_integer(key)) all->at(key).fail("expected the number of a layer as the key");
      if (parse_integer(key) == layer_) return all->at(key);
    }
    return std::nullopt;
  }

  std::optional<Field> of_block() const {
    const auto block = config_.of_layer({"block_configs"}, layer_);
    return block ? block->find("attention") : std::nullopt;
  }

  // Step's settings for its layers of one other type.
  std::optional<Field> of_other_type() const {
    auto other = config_.find({"attention_other_setting"});
    const auto type = other ? other->find("attention_type") : std::nullopt;
    const bool is_sliding = !type || type->text() == "sliding_attention";
    return is_sliding == sliding_ ? other : std::nullopt;
  }

  std::optional<Field> setting(const Names& names) const {
    auto general = config_.of_layer(names, layer_);
    for (const auto& settings : nested_) {
      if (auto own = find_any(settings, names)) return own;
    }
    return general;
  }

  Index per_rank(Index count, const char* what) const {
    if (count % ranks_ != 0)
      config_.fields().fail(fmt::format("--tp {} does not divide its {} {}", ranks_, count, what));
    return count / ranks_;
  }

  Index heads() const {
    Names names{sliding_ ? "swa_num_attention_heads" : "", "num_attention_heads_per_layer"};
    names.insert(names.end(), head_counts.begin(), head_counts.end());
    const auto given = setting(names);
    return size_of(given ? *given : config_.require(head_counts));
  }

  Index kv_heads() const {
    const bool shares_k_and_v = !sliding_ && config_.is_on("attention_k_eq_v");
    const auto switched = config_.find({"multi_query_attention"});
    const auto given = setting({sliding_ ? "swa_num_key_value_heads" : "",
                                shares_k_and_v ? "num_global_key_value_heads" : "",
                                "num_key_value_heads_per_layer", "num_key_value_heads",
                                "num_kv_heads", "n_kv_heads", "n_head_kv", "kv_n_heads",
                                "num_attention_groups", "num_query_groups",
                                !switched || !switched->is_off() ? "multi_query_group_num" : ""});
    const auto group = setting({"n_heads_in_group"});
    const auto type = setting({"attn_type"});
    const bool one = (config_.is_on("multi_query") && !config_.is_on("new_decoder_architecture")) ||
                     (type && type->word() == "multiquery_attention");
    const Index count = one     ? 1
                        : group ? heads() / group->integer(1, heads())
                        : given ? given->integer(1, heads())
                                : heads();
    if (heads() % count != 0) {
      (group ? group : given)
          ->fail(fmt::format("{} does not divide the {} attention heads", count, heads()));
    }
    // Ranks share the KV heads out, or else each has a copy of one.
    if (count % ranks_ != 0 && ranks_ % count != 0) {
      config_.fields().fail(fmt::format("--tp {} does not go with its {} KV heads", ranks_, count));
    }
    return std::max<Index>(count / ranks_, 1);
  }

  Index head_dim() const {
    const auto given = setting({sliding_ ? "swa_head_dim" : "global_head_dim", "attention_head_dim",
                                "head_dim", "kv_channels", "head_size", "d_kv"});
    if (given) return size_of(*given);
    const Index count = heads();
    // These families have a default of their own, which is not the quotient below.
    const auto& family = config_.family();
    if (family.starts_with("gemma") || family == "qwen3" || family == "gpt_oss")
      config_.require({"head_dim"});
    const auto width = config_.require(hidden_sizes);
    if (size_of(width) % count != 0)
      width.fail(fmt::format("not a multiple of the {} heads, and 'head_dim' is missing", count));
    return size_of(width) / count;
  }

  Index window() const {
    const auto given = setting({"window_length", "sliding_window", "sliding_window_size",
                                "window_size", "attention_window_size"});
    return (given ? *given : config_.require({"sliding_window"})).integer(1);
  }

  double scale(Index dim) const {
    if (const auto given = setting({"attention_multiplier", "softmax_scale"}))
      return given->real(0);
    if (const auto given = config_.find({"query_pre_attn_scalar"}))
      return 1 / std::sqrt(given->real(1));
    const auto& family = config_.family();
    const auto scaled = config_.find({"scale_attn_weights"});
    const bool unscaled = family.starts_with("gemma3n") || family.starts_with("gemma4") ||
                          family == "gpt_neo" || (scaled && scaled->is_off());
    return unscaled ? 1 : 1 / std::sqrt(dim);
  }

  void select_blocks(Json& shape) const {
    const auto sparse = config_.find({"sparse_attention_config"});
    if (!sparse ||
        (sparse->find("use_sparse_attention") && sparse->at("use_sparse_attention").is_off()))
      return;
    const auto layers = sparse->find("sparse_attention_freq")
                            ? sparse->at("sparse_attention_freq").list()
                            : std::vector<Field>();
    if (layer_ < std::ssize(layers) && layers[layer_].is_off()) return;
    const auto count = [&](const char* key) {
      return sparse->find(key) ? Json(sparse->at(key).integer(0)) : Json();
    };
    shape.update(
        {{"operator", "selected_block_attention"},
         {"block", count("sparse_block_size")},
         {"topk", count("sparse_topk_blocks")},
         {"local_blocks", count("sparse_local_block")},
         {"init_blocks", count("sparse_init_block")},
         {"indexer",
          {{"heads", count("sparse_num_index_heads")}, {"dim", count("sparse_index_dim")}}}});
  }

  Json indexer() const {
    return {{"heads", config_.size({"index_n_heads"})}, {"dim", config_.size({"index_head_dim"})}};
  }

  // Some layers take the indices of the last one that has an indexer.
  bool has_indexer() const {
    if (const auto type = config_.of_layer({"indexer_types"}, layer_))
      return type->text() != "shared";
    if (const auto pattern = config_.find({"index_topk_pattern"}); pattern && pattern->is_text()) {
      return layer_ >= std::ssize(pattern->text()) || pattern->text()[layer_] != 'S';
    }
    const auto offset = config_.find({"index_skip_topk_offset"});
    const Index since = std::max<Index>(layer_ + 1 - (offset ? offset->integer(0) : 2), 0);
    return since % config_.size_or({"index_topk_freq"}, 1) == 0;
  }

  // The latent cache cannot be cut by head, and the indexer's heads are summed: every rank has both
  // whole. The scale follows the head dim before absorption, and YaRN's correction to Q and to K.
  Json latent() const {
    const Index rank = config_.size({"kv_lora_rank"});
    const Index rope = config_.require({"qk_rope_head_dim"}).integer(0, Config::max_size);
    const auto scaling = config_.find({"rope_scaling", "rope_parameters"});
    const auto strength = scaling ? scaling->find("mscale_all_dim") : std::nullopt;
    const double yarn =
        strength ? 1 + 0.1 * strength->real(0) * std::log(scaling->at("factor").real(1)) : 1;
    config_.find({"num_key_value_heads", "head_dim", "qk_head_dim", "v_head_dim"});
    Json shape{{"operator", "mla_decode"},
               {"heads", per_rank(heads(), "attention heads")},
               {"kv_heads", 1},
               {"dim", rank + rope},
               {"v_dim", rank},
               {"scale", yarn * yarn / std::sqrt(config_.size({"qk_nope_head_dim"}) + rope)}};
    if (sliding_) shape["window"] = window();
    if (!config_.find({"index_topk"})) return shape;
    const Json own = indexer();
    shape.update({{"operator", "sparse_mla_decode"},
                  {"topk", config_.size({"index_topk"})},
                  {"indexer", has_indexer() ? own : Json()}});
    return shape;
  }

  // Only the layers that compress by 4 pick among their compressed keys.
  Json two_pools() const {
    const auto listed = config_.of_layer({"compress_ratios"}, layer_);
    const Index ratio = listed ? listed->integer(0) : 0;
    const Index dim = config_.size({"head_dim"});
    return {{"operator", "two_pool_mla_decode"},
            {"heads", per_rank(heads(), "attention heads")},
            {"kv_heads", 1},
            {"dim", dim},
            {"v_dim", dim},
            {"scale", 1 / std::sqrt(dim)},
            {"window", window()},
            {"chunk", nullptr},
            {"sinks", true},
            {"compress_ratio", ratio > 1 ? Json(ratio) : Json()},
            {"topk", ratio == 4 ? Json(config_.size({"index_topk"})) : Json()},
            {"indexer", ratio == 4 ? indexer() : Json()}};
  }

  const Config& config_;
  Index layer_;
  bool sliding_;
  Mixer mixer_;
  Index ranks_;
  std::vector<Field> nested_;  // Settings that go before the model's own, in order.
};

}  // namespace

Json shape_of_layer(const Config& config, Index layer, const Mixing& mixing, Index ranks) {
  const LayerShape shape(config, layer, mixing.mixer, ranks);
  if (mixing.mixer == Mixer::other) return {{"operator", mixing.name}};
  if (mixing.mixer == Mixer::delta_rule) return shape.delta_rule();
  return mixing.mixer == Mixer::ssm ? shape.ssm() : shape.attention();
}

}  // namespace kvgate::harness
